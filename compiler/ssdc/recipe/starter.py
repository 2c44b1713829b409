"""The commented recipe that `ssdc init` writes."""

import json

import yaml

_TARGET = """\
# Build it with `ssdc build`, or first see what it needs with `ssdc build --dry-run`.
# A line such as `# memory: 24GB` is a setting: remove its `# ` to use it.

# The model whose output you get: a hub id, or a folder relative to this file.
target:
  model: {model}
  # One of fp32, int8 or int4 on a CPU, and of fp16, bf16, int8 or int4 on a GPU.
  # {default}
  # precision: {precision}
  # With int4, auto keeps much more of the model's quality, and makes the first build slower.
  # calibration: none
"""
_DRAFT = """
# A smaller model, or heads. It changes the speed, and never the output.
draft:
  model: {model}
  # precision: {precision}
"""
_TRANSLATE = """\
  # Its tokenizer is not the target's, so tokens are translated between the two.
  vocabulary: translate
"""
_MTP = """
# The checkpoint's own multi-token prediction head. It changes the speed, and never the output.
draft:
  kind: mtp
"""
_NO_DRAFT = """
# With no `draft`, prompt lookup speculates. `ssdc init TARGET DRAFT` adds one and checks the pair.
"""
_REST = """
# Tokens of prompt and output together, such as 4096 or 8k. This target allows {positions}.
context: {context}

# One of auto, cpu, cuda, rtx, tensorrt or jetpack6. auto chooses for the machine that builds.
platform: auto

# What each device has for the bundle, if that device is not the one that builds.
# memory: 24GB
"""
_TREE = """
# A fixed tree of drafted tokens. Without it, the runtime adapts the tree in every round.
# speculation: {depth: 4, nodes: 8}
"""


def write_starter(
    models: dict[str, str],
    quantised: dict[str, str | None],
    context: int,
    positions: int,
    mtp: bool,
    translates: bool = False,
) -> str:
    """`quantised` gives the precision of each role's checkpoint, if it has one already.

    With `mtp`, the target's own head drafts. With `translates`, the draft has another tokenizer.
    """
    default = (
        f"The checkpoint is already {quantised['target']}, and stays so if the platform can."
        if quantised["target"]
        else "By default fp32 on a CPU and fp16 on a GPU. int8 is smaller and usually faster."
    )
    sections = [
        template.format(
            model=_scalar(models[role]), precision=quantised[role] or "int8", default=default
        )
        for role, template in (("target", _TARGET), ("draft", _DRAFT))
        if role in models
    ]
    rest = _REST.format(context=context, positions=positions)
    if mtp or "draft" in models:
        return "".join([*sections, _TRANSLATE * translates, _MTP * mtp, rest, _TREE])
    return "".join([*sections, _NO_DRAFT, rest])


def _scalar(text: str) -> str:
    """Quoted only if it has to be."""
    plain = yaml.safe_dump([text], allow_unicode=True, width=1 << 20) == f"- {text}\n"
    return text if plain and text.lower() != "none" else json.dumps(text, ensure_ascii=False)
