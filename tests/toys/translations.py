"""A target and a draft that have much the same weights, and different tokenizers."""

import random
from functools import cache

import tokenizers
import torch

from toys import checkpoints

LETTERS = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
MERGES = [(first, second) for first in "abcdef" for second in "stuvwx"] + [("as", "bt")]
WORDS = [*LETTERS, *map("".join, MERGES)]  # the target's, which its special tokens follow
SHUFFLED = random.Random(0).sample(LETTERS, len(LETTERS))  # the draft's
START, END = len(WORDS), len(WORDS) + 1


def tokenizer(words, merges, special, start):
    made = tokenizers.Tokenizer(tokenizers.models.BPE({w: n for n, w in enumerate(words)}, merges))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens(special)
    if start:
        made.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"{special[0]} $A", special_tokens=[(special[0], len(words))]
        )
    return made


@cache
def models():
    target = checkpoints.random_model(vocab_size=len(WORDS) + 3)
    for layer in target.model.layers:  # or one token that is split otherwise would derail the draft
        layer.self_attn.o_proj.weight *= 0.05
    draft = checkpoints.blurred(target, 0.003)
    rows = torch.tensor([*map(WORDS.index, SHUFFLED), START, END])
    for table in (draft.model.embed_tokens, draft.lm_head):
        table.weight.data = table.weight.data[rows]
    draft.config.vocab_size = len(rows)
    return target, draft


def in_the_drafts_ids(tokens):
    special = {START: [256], END: [257], END + 1: [SHUFFLED.index(c) for c in "<pad>"]}
    return [n for t in tokens for n in special.get(t) or map(SHUFFLED.index, WORDS[t])]


def write_recipe(folder, precision="fp32", target_starts=True, **settings):
    recipe = checkpoints.write_recipe(folder, *models(), precision, **settings)
    theirs = tokenizer(WORDS, MERGES, checkpoints.SPECIAL_TOKENS, target_starts)
    theirs.save(str(folder / "target/tokenizer.json"))
    tokenizer(SHUFFLED, [], ["[go]", "[end]"], True).save(str(folder / "draft/tokenizer.json"))
    checkpoints.edit_json(
        folder / "draft/tokenizer_config.json", bos_token="[go]", eos_token="[end]"
    )
    checkpoints.edit_section(recipe, "draft", vocabulary="translate")
    return recipe
