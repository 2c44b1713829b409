"""SmolLM3-3B with its published weights, against transformers.

It needs about 10 GiB each of disk and memory. For speed, give the bundle to `ssdc bench`.
"""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers

import ssdc
from accuracy import mean_kl
from ssdc.bench.prompts import BUILT_IN
from ssdc_runtime import Generator

MODEL = "HuggingFaceTB/SmolLM3-3B"
CHATS = [
    [{"role": "system", "content": "/no_think"}, {"role": "user", "content": BUILT_IN[index]}]
    for index in (0, 1, 5)  # prose, code and an edit
]
_AWKWARD = "  two spaces <|im_end|>你好，世界 👩‍👩‍👧 e\u0301\t\n"  # noqa: RUF001
_CHAIN = 16  # tokens that the bundle scores in one pass


def load_reference() -> Any:
    """In fp32, one part at a time. The weights are bf16, so widening them loses nothing."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    model.model.embed_tokens.register_forward_hook(lambda _, __, rows: rows.float())

    def widen(part: Any, inputs: Any) -> None:
        part.float()

    def narrow(part: Any, inputs: Any, output: Any) -> None:
        part.bfloat16()

    for part in (*model.model.layers, model.model.norm, model.lm_head):
        part.register_forward_pre_hook(widen)
        part.register_forward_hook(narrow)
    return model.requires_grad_(False)


def measure_agreement(bundle: Path, limit: int) -> dict[str, Any]:
    generator, tokenizer = Generator(bundle), transformers.AutoTokenizer.from_pretrained(MODEL)
    encode, chats = generator.tokenizer.encode, [*CHATS, [{"role": "user", "content": _AWKWARD}]]
    same_ids = encode(_AWKWARD) == tokenizer.encode(_AWKWARD) and all(
        encode(chat) == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        for chat in chats
    )
    examples, ours, texts = [], [], []
    for prompt in map(encode, CHATS):
        result = generator.generate(prompt, max_tokens=limit, temperature=0)
        answer = result.tokens[:-1]
        rows = [
            generator.logits(prompt + answer[:start], answer[start : start + _CHAIN - 1])
            for start in range(0, len(result.tokens), _CHAIN)
        ]
        examples.append(prompt + answer)
        ours.append(np.concatenate(rows))
        texts.append(result.text)
    del generator

    model = load_reference()

    def reference(tokens: list[int], rows: int) -> Any:
        return model(torch.tensor([tokens]), logits_to_keep=rows).logits[0].numpy()

    theirs = [reference(tokens, len(rows)) for tokens, rows in zip(examples, ours, strict=True)]
    with np.load(bundle / "target.probe.npz") as saved:  # the family's own arithmetic, unrounded
        unrounded = saved["logits"] - reference(saved["tokens"].tolist(), len(saved["logits"]))
    agree = np.concatenate(ours).argmax(axis=1) == np.concatenate(theirs).argmax(axis=1)
    return {
        "same_token_ids": same_ids,
        "tokens": len(agree),
        "kl": mean_kl(theirs, ours),
        "top1": float(agree.mean()),
        "largest_logit_error_in_fp32": float(np.abs(unrounded).max()),
        "file_bytes": {path.name: path.stat().st_size for path in bundle.glob("target*")},
        "answers": texts,
    }


@click.command(help=__doc__)
@click.option("--work", type=click.Path(path_type=Path), default="artifacts/smollm3")
@click.option("--precision", type=click.Choice(["fp32", "int8", "int4"]), default="int8")
@click.option("--max-tokens", type=click.IntRange(min=2), default=48, show_default=True)
def main(work: Path, precision: str, max_tokens: int) -> None:
    work.mkdir(parents=True, exist_ok=True)
    recipe = work / f"{precision}.yaml"
    recipe.write_text(f"target: {{model: {MODEL}, precision: {precision}}}\ncontext: 512\n")
    bundle = ssdc.build(recipe, work / precision, platform="cpu")
    click.echo(json.dumps(measure_agreement(bundle, max_tokens), indent=2))


if __name__ == "__main__":
    main()
