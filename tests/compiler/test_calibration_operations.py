"""Calibration runs a model by operations of its own, which must compute what transformers does."""

import numpy as np
import pytest
import torch

from ssdc.calibration.past import Past
from ssdc.calibration.runner import Runner
from ssdc.checkpoint.source import FolderSource
from ssdc.decoder.language_model import LanguageModel
from toys import checkpoints, reference
from toys.families import MODELS, toy_of

CPU = torch.device("cpu")


def logits_of(runner, tokens):
    batch, hidden = runner.embed(tokens)
    for layer in range(runner.family.dimensions.layers):
        hidden = runner.layer(layer, batch, hidden)
        runner.ops.release()
    return runner.logits(hidden).view(*tokens.shape, -1)


@pytest.mark.parametrize("family", MODELS)
def test_every_family_matches_transformers_whole_and_token_by_token(tmp_path, family):
    toy = toy_of(family)
    model = LanguageModel(FolderSource(checkpoints.save(toy, tmp_path / "model")), context=192)
    runner = Runner(model.family, model.open_weights({}), CPU, torch.float32)
    tokens = torch.tensor([reference.random_prompt(45, seed) for seed in range(3)])
    expected = np.stack([reference.logits(toy, row) for row in tokens.tolist()])
    np.testing.assert_allclose(logits_of(runner, tokens), expected, atol=1e-4)

    runner.ops.past, parts = Past(tmp_path, CPU), []
    for part in tokens.split([30, 1, 1, 12, 1], dim=1):
        parts.append(logits_of(runner, part))
        runner.ops.first += part.shape[1]
    np.testing.assert_allclose(torch.cat(parts, 1), expected, atol=1e-4)
