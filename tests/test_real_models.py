"""The published SmolLM2 models, against transformers."""

import numpy as np
import pytest
import torch
import transformers
import yaml

import ssdc
from ssdc_runtime import Generator
from toys import parity, reference

pytestmark = pytest.mark.real

SMALL, MEDIUM = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
CHATS = [
    [{"role": "user", "content": text}]
    for text in ("Why is the sky blue?", "Write a Python function that reverses a list. 🙂")
]


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def build(folder, target, precision, platform="cpu"):
    recipe = {
        "target": {"model": target, "precision": precision},
        "draft": {"model": SMALL, "precision": precision},
        "context": 256,
        "speculation": parity.TREE,
    }
    (folder / "real.yaml").write_text(yaml.safe_dump(recipe))
    return ssdc.build(folder / "real.yaml", folder / "bundle", platform=platform)


@pytest.mark.parametrize(
    ("platform", "precision", "tolerance"),
    [("cpu", "fp32", 1e-3), pytest.param("rtx", "fp16", 0.25, marks=pytest.mark.slow)],
)
def test_135m_logits_match_at_every_node(tmp_path, monkeypatch, platform, precision, tolerance):
    parity.build_no_engines(monkeypatch)
    generator = parity.on_the_cpu(build(tmp_path, SMALL, precision, platform))
    ours, theirs = parity.tree_logits(generator, load(SMALL), generator.tokenizer.encode(CHATS[0]))
    np.testing.assert_allclose(ours, theirs, atol=tolerance)
    assert reference.mean_kl(theirs, ours) < 1e-3


@pytest.mark.slow
def test_360m_with_135m_equals_the_target_alone(tmp_path):
    generator, model = Generator(build(tmp_path, MEDIUM, "fp32")), load(MEDIUM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MEDIUM)
    for chat in CHATS:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        result = generator.generate(chat, max_tokens=48)
        assert result.tokens == reference.greedy(model, prompt, 48)
        assert result.text == tokenizer.decode(result.tokens, skip_special_tokens=True)
        assert result.tokens_per_round > 2
