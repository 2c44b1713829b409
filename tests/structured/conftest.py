from functools import cache

import pytest

from ssdc_runtime import Generator, _core
from ssdc_runtime.constraints import masks
from toys import checkpoints, merges

END = 257
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]"]
TAGS += ["<|python_tag|>", "<|tool_call|>", "<|/tool_call|>"]
TAGS += ["<tool_response>", "</tool_response>"]


@pytest.fixture(scope="session")
def model():
    """With ids for the tags, and some that only pad the vocabulary."""
    return checkpoints.random_model(vocab_size=275, max_position_embeddings=1024, eos_token_id=END)


@pytest.fixture(scope="session")
def bundle(model, build):
    shape = {"depth": 4, "nodes": 10}
    return build(model, checkpoints.blurred(model, 0.05), speculation=shape, slots=2, context=1024)


@pytest.fixture(scope="session")
def generator(bundle):
    return Generator(bundle, threads=1)


@pytest.fixture(scope="session")
def speaker(bundle, tmp_path_factory):
    """The toy with a chat template, and with tags that are "spelt", "added" or "special"."""

    @cache
    def speaker(template, tags="spelt"):
        folder, tokenizer = tmp_path_factory.mktemp("speaker"), checkpoints.byte_tokenizer()
        if tags != "spelt":
            known = [tag for tag in TAGS if "think" not in tag or "think" in template]
            (tokenizer.add_tokens if tags == "added" else tokenizer.add_special_tokens)(known)
        checkpoints.edited_bundle(bundle, folder, chat_template=template)
        return Generator(merges.with_tokenizer(folder, tokenizer), threads=1)

    return speaker


@pytest.fixture
def say(monkeypatch):
    """Makes a generator give these answers in turn, as far as each request's own masks allow."""
    constrain, open_session, made = masks.Masks, _core.Session, []

    def say(generator, *texts):
        scripts = [[*generator.tokenizer.vocabulary.encode(text), END] for text in texts]

        def scripted(model, prompt, options):
            script, own = scripts.pop(0) if scripts[1:] else scripts[0], made and made.pop()

            def mask(kept, tokens, allowed):
                if own:
                    own(kept, tokens, allowed)
                bit = int.from_bytes(allowed, "little") & 1 << script[kept + len(tokens)]
                allowed[:] = bit.to_bytes(len(allowed), "little")

            options.set_mask(mask)
            return open_session(model, prompt, options)

        monkeypatch.setattr(masks, "Masks", lambda *a: made.append(constrain(*a)) or made[-1])
        monkeypatch.setattr(_core, "Session", scripted)

    return say
