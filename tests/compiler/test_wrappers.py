"""A checkpoint that also reads images or sound gives the logits of its text model."""

import numpy as np
import pytest
import torch
import transformers

import ssdc
from ssdc.checkpoint.original import load_original
from ssdc_runtime import Generator
from toys import checkpoints, layers, reference

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION = TOWER | {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
AUDIO = {"d_model": 16, "encoder_ffn_dim": 16, "encoder_layers": 1, "encoder_attention_heads": 1}
TOWERS = {  # with the family of the text model that each is published with
    "mistral3": ("mistral", {"vision_config": VISION | {"head_dim": 16}}),
    "llava": ("llama", {"vision_config": VISION}),
    "llava_next": ("mistral", {"vision_config": VISION}),
    "llava_onevision": ("qwen2", {"vision_config": VISION}),
    "idefics3": ("llama", {"vision_config": VISION}),
    "smolvlm": ("llama", {"vision_config": VISION}),
    "internvl": ("qwen3", {"vision_config": VISION}),
    "qwen2_audio": ("qwen2", {"audio_config": AUDIO}),
    "voxtral": ("llama", {"audio_config": TOWER | {"num_attention_heads": 1}}),
    "qwen3_5": ("qwen3_5_text", {"vision_config": TOWER | {"depth": 1, "num_heads": 1}}),
    "gemma4": ("gemma4_text", {"vision_config": TOWER | {"position_embedding_size": 4}}),
    "gemma4_unified": (
        "gemma4_unified_text",
        {"vision_config": {"mm_embed_dim": 16, "output_proj_dims": 16, "patch_size": 2}},
    ),
}
TEXTS = {
    "qwen3_5": layers.QWEN3_5,
    "gemma4": layers.GEMMA4 | {"pad_token_id": 258},
    "gemma4_unified": layers.GEMMA4_UNIFIED | {"pad_token_id": 258},
}
CASES = [pytest.param(kind, kind == "smolvlm", marks=pytest.mark.slow) for kind in TOWERS]


def wrapped(kind, family, tied):
    settings = TEXTS.get(kind, {}) | {"tie_word_embeddings": tied}
    text = checkpoints.random_model(family=family, **settings).config.to_dict()
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, tie_word_embeddings=tied, pad_token_id=None, **TOWERS[kind][1]
    )
    config.initializer_range = text["initializer_range"]
    return transformers.AutoModelForMultimodalLM.from_config(config).eval().requires_grad_(False)


@pytest.mark.filterwarnings("error::UserWarning:ssdc")
@pytest.mark.parametrize(("kind", "tied"), [("mistral3", True), *CASES])
def test_the_text_model_is_taken_out(tmp_path, kind, tied):
    recipe = checkpoints.write_recipe(tmp_path, wrapped(kind, TOWERS[kind][0], tied))
    generator, prompt = Generator(ssdc.build(recipe, tmp_path / "bundle")), [5, 60, 7, 200, 9]
    with torch.no_grad():
        expected = reference.logits(load_original(tmp_path / "target"), prompt)[-1]
    assert expected.std() > 0.1
    np.testing.assert_allclose(generator.logits(prompt)[0], expected, atol=1e-4)


def test_an_unknown_text_model_is_named(tmp_path):
    recipe = checkpoints.write_recipe(tmp_path, checkpoints.random_model())
    transformers.LlavaConfig(text_config={"model_type": "cohere"}).save_pretrained(
        tmp_path / "target"
    )
    with pytest.raises(ssdc.BuildError, match="a text_config of model_type 'cohere'; ssdc knows"):
        ssdc.plan(recipe)
