"""Which files in an output folder are a build's, and so may be replaced."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from ssdc.errors import BuildError
from ssdc.textfile import read_json
from ssdc_runtime import names
from ssdc_runtime.bundle import MANIFEST, TOKENIZER

# What file managers, editors, downloads and version control leave in any folder that they see.
_LITTER = re.compile(
    r"(?i)\..*|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|.*:zone\.identifier|.*~"
)
_MODEL = rf"({names.TARGET}|{names.DRAFT})"
_BUILT = re.compile(
    rf"{_MODEL}\.probe\.npz|({_MODEL}(\.\d+|\.projection)?"
    rf"|({names.VERIFY}|{names.PROPOSE}|compact)\.[\w.-]+)\.(onnx|data|plan)"
)


def litter(folder: Path) -> list[Path]:
    """It stands in no build's way, and moves to the folder that replaces this one."""
    # A folder with .git is a repository, which is not a build's to replace.
    return [p for p in folder.iterdir() if _LITTER.fullmatch(p.name) and p.name != ".git"]


def foreign_files(output: Path, ours: Collection[str]) -> str:
    """The first few in a folder that is to be replaced. Refuses one that cannot be."""
    if not output.exists():
        return ""
    if not output.is_dir():
        raise BuildError(f"the output {output} is a file; name a folder")
    if os.path.ismount(output.resolve()):
        raise BuildError(f"{output} is a mount point, which cannot be replaced; use a folder in it")
    if output.resolve() == Path.cwd():
        raise BuildError(f"ssdc replaces the folder {Path.cwd()}, so run it from outside that")
    others = {path.name for path in {*output.iterdir()} - {*litter(output)}} - {*ours}
    return ", ".join(sorted(others)[:3])


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything a build did not put there."""
    if others := foreign_files(output, _built_files(output)):
        raise BuildError(
            f"{output} holds files that are not part of a bundle ({others}), and a "
            "build replaces the whole folder; move them, or choose another output"
        )


def _built_files(output: Path) -> set[str]:
    """Those that the manifest lists. If it is lost or damaged, those that are named as ours are."""
    try:
        manifest = read_json(output / MANIFEST)
    except (OSError, BuildError):
        manifest = None
    if manifest is not None:
        built, files = manifest.get("built"), manifest.get("files")
        if isinstance(built, dict) and "fingerprint" in built and isinstance(files, dict):
            return {MANIFEST, *files}
        if not manifest.keys() & {"built", "graphs", "steps"}:  # another program's
            return set()
    found = {path.name for path in output.glob("*") if _BUILT.fullmatch(path.name)}
    # Anyone might call a file target.onnx or tokenizer.json, but every bundle also has these.
    marks = {f"{names.TARGET}.probe.npz", f"{names.GREEDY.format(names.VERIFY)}.onnx"}
    return {MANIFEST, TOKENIZER, *found} if marks & found else set()
