"""The whole build, in order: recipe, checkpoints, graphs, engines, bundle."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc.bundle.blueprint import draw_blueprint
from ssdc.bundle.export import export
from ssdc.bundle.manifest import describe_bundle, write_manifest
from ssdc.bundle.staging import check_replaceable, staging
from ssdc.checkpoint.source import Source, open_source
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.errors import BuildError
from ssdc.platforms import Platform, choose_platform
from ssdc.progress import Progress
from ssdc.recipe import Recipe, read_recipe
from ssdc_runtime.bundle import TOKENIZER, BundleError, read_manifest


def build(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Compile a recipe, and return the bundle's folder.

    `output` defaults to artifacts/<recipe name>, and `platform` to the recipe's. A bundle that is
    up to date is kept unless `force` is set. If the build fails, the previous bundle is untouched.
    """
    path, progress = Path(recipe), progress or Progress()
    bundle = Path("artifacts", path.stem) if output is None else Path(output).expanduser()
    settings = read_recipe(path)
    chosen = choose_platform(platform or settings.platform)
    sources = {
        role: open_source(section.model, path.parent)
        for role, section in (("target", settings.target), ("draft", settings.draft))
        if section
    }
    builder = EngineBuilder() if chosen.engines else None
    fingerprint = _fingerprint(settings, chosen, sources, builder)
    if not force and _fingerprint_of(bundle) == fingerprint:
        progress.note(f"{bundle} is up to date")
        return bundle

    check_replaceable(bundle)
    blueprint = draw_blueprint(settings, chosen, sources)
    try:
        with staging(bundle.resolve()) as folder:
            manifest = describe_bundle(blueprint, export(blueprint, folder, progress), fingerprint)
            shutil.copyfile(sources["target"].require(TOKENIZER), folder / TOKENIZER)
            if builder:
                _build_engines(builder, folder, manifest, progress)
            write_manifest(folder, manifest)
            read_manifest(folder)  # never replace a bundle with one that the runtime refuses
    except OSError as error:
        raise BuildError(f"could not build {bundle}: {error}") from error
    return bundle


def _build_engines(
    builder: EngineBuilder, folder: Path, manifest: dict[str, Any], progress: Progress
) -> None:
    for name, graph in progress.track(list(manifest["graphs"].items()), "Building engines"):
        graph["engine"] = f"{name}.plan"
        builder.build(folder, graph, folder / graph["engine"])
    manifest["built"]["tensorrt"] = builder.version
    for message in dict.fromkeys(builder.messages):
        progress.note(f"TensorRT: {message}")


def _fingerprint(
    recipe: Recipe, platform: Platform, sources: Mapping[str, Source], builder: EngineBuilder | None
) -> str:
    """A digest of all that decides a bundle's contents, the compiler's own code included."""
    digest = hashlib.sha256()
    identities = [source.identity() for source in sources.values()]
    settings = recipe.model_dump_json(exclude={"platform"})
    digest.update(repr((settings, platform.name, identities, builder and builder.version)).encode())
    for module in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()


def _fingerprint_of(bundle: Path) -> object:
    try:
        return read_manifest(bundle).get("built", {}).get("fingerprint")
    except BundleError:
        return None
