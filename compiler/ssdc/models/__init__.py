"""Model families. Each describes its layers once, in the terms of `Operations`."""

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError
from ssdc.models.family import Family
from ssdc.models.llama import Llama

FAMILIES: dict[str, type[Family]] = {"llama": Llama}  # by the config's model_type


def read_model(source: Source) -> Family:
    """The model that a checkpoint's config describes. No weights are touched."""
    import transformers  # slow to import, and an up-to-date bundle never needs it

    document = source.read_json("config.json")
    model_type = str(document.get("model_type"))
    if model_type not in FAMILIES:
        raise BuildError(
            f"{source.name} has model_type {model_type!r}; ssdc knows {', '.join(FAMILIES)}"
        )
    for feature in ("quantization_config", "auto_map"):
        if document.get(feature):
            raise BuildError(f"{source.name}: its config has {feature}, which is not supported")
    try:
        return FAMILIES[model_type](transformers.CONFIG_MAPPING[model_type].from_dict(document))
    except Exception as error:  # transformers' validators raise many kinds
        raise BuildError(f"the config of {source.name} cannot be used: {error}") from error
