"""Models and bundles that misbehave in a chosen way."""

import json

from toys import checkpoints


def overflowing(token, **settings):
    """A model whose logits are not finite once it has seen `token`."""
    model = checkpoints.random_model(**settings)
    model.model.embed_tokens.weight[:, 0] = 0
    model.model.embed_tokens.weight[token, 0] = 1e3
    model.model.layers[0].input_layernorm.weight[0] = 3e38
    return model


def with_draft_size(bundle, folder, parameters):
    """A copy whose draft a repeatable request takes to be as cheap or as dear as that."""
    models = json.loads((bundle / "manifest.json").read_text())["models"]
    models["draft"]["parameters"] = parameters
    return checkpoints.edited_bundle(bundle, folder, models=models)
