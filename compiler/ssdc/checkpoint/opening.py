"""From a recipe's `model`, `revision` and `adapter` to a checkpoint."""

import re
from pathlib import Path

from ssdc.checkpoint.adapter import AdaptedSource
from ssdc.checkpoint.files import entry_file
from ssdc.checkpoint.lora import FILES, Lora
from ssdc.checkpoint.source import ADAPTER_CONFIG, HubSource, Source, open_source
from ssdc.errors import BuildError, as_build_error

_ID, _FILE = r"(?P<id>\w[\w.-]*/[\w.-]+)", r"(?P<file>(?:\w[\w.+-]*/)*[\w.+-]+)"
_HUB_FILES = (
    rf"https?://(?:huggingface\.co|hf\.co)/{_ID}/(?:blob|resolve)/(?P<revision>[^/]+)/{_FILE}",
    f"{_ID}/{_FILE}",
)


def open_model(
    model: str, recipe_folder: Path, revision: str | None = None, adapter: str | None = None
) -> Source:
    named = model, recipe_folder, revision
    source = _open_gguf(*named) or open_source(*named)
    if not _is_only_adapter(source):
        return (
            AdaptedSource(source, _open_adapter(adapter, recipe_folder), source)
            if adapter
            else source
        )
    if adapter:
        raise BuildError(f"{source.name} is itself an adapter, and ssdc merges only one")
    Lora(source)  # whose own faults come first
    try:
        return AdaptedSource(_open_base(source, recipe_folder), source, source)
    except BuildError as error:
        raise BuildError(
            f"{source.name} is an adapter, and its base cannot be used: {error}. Name an "
            "unquantised base as `model`, and this as `adapter`"
        ) from error


def _open_gguf(model: str, recipe_folder: Path, revision: str | None) -> Source | None:
    """A file beside the recipe wins over one on the hub."""
    if not model.lower().endswith(".gguf"):
        return None
    try:
        from ssdc.checkpoint.gguf.source import GgufSource
    except ImportError as error:
        raise BuildError(
            f"{model} is a GGUF file, and reading one needs gguf: run `pip install gguf`"
        ) from error

    with as_build_error(f"the model {model} cannot be read: ", RuntimeError, OSError):
        path = recipe_folder / Path(model.replace("\\", "/")).expanduser()
        if path.is_dir():
            return None
        if path.is_file():
            if revision:
                raise BuildError(f"{model} is a file, and `revision` applies only to a hub id")
            return GgufSource(path.resolve())
    if not (found := next(filter(None, (re.fullmatch(x, model) for x in _HUB_FILES)), None)):
        raise BuildError(
            f"the model {model} is not a file (looked for {path.resolve()}), nor one on the hub, "
            "as in owner/name/file.gguf"
        )
    hub = HubSource(found["id"], revision or found.groupdict().get("revision"), found["file"])
    return GgufSource(hub.require(found["file"]), f"{found['id']}/{found['file']}")


def _is_only_adapter(source: Source) -> bool:
    if not source.has(ADAPTER_CONFIG) or entry_file(source):
        return False
    return any(map(source.has, FILES)) or not source.has("config.json")


def _open_adapter(adapter: str, recipe_folder: Path) -> Source:
    try:
        return open_source(adapter, recipe_folder)
    except BuildError as error:
        cause = str(error).replace("the model ", "").replace(" config.json", f" {ADAPTER_CONFIG}")
        raise BuildError(f"the adapter cannot be opened: {cause}") from error


def _open_base(adapter: Source, recipe_folder: Path) -> Source:
    config = adapter.read_json(ADAPTER_CONFIG)
    if not (name := config.get("base_model_name_or_path")) or not isinstance(name, str):
        raise BuildError(f"its {ADAPTER_CONFIG} has no base_model_name_or_path")
    revision = config.get("revision")
    return open_source(name, recipe_folder, str(revision) if revision else None)
