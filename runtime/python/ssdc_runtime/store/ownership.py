"""Which files in an output folder are a build's, and so may be replaced."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ssdc_runtime import names
from ssdc_runtime.bundle import MANIFEST, TOKENIZER
from ssdc_runtime.errors import BuildError
from ssdc_runtime.textfile import read_json

# What file managers, editors, downloads and version control leave in any folder that they see.
_LITTER = re.compile(
    r"(?i)\..*|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|.*:zone\.identifier|.*~"
)
_MODEL = rf"({names.TARGET}|{names.DRAFT}|{names.MEMBER.format('[0-9]+')})"
_BUILT = re.compile(
    rf"{re.escape(names.TEXT_TABLES)}|{re.escape(names.PIECES)}|{_MODEL}\.probe\.npz"
    rf"|({_MODEL}(\.\d+|\.projection)?|{re.escape(names.MIX)}"
    rf"|({names.VERIFY}|{names.PROPOSE}|compact)\.[\w.-]+)\.(onnx|data|plan)"
)


def litter(folder: Path) -> list[Path]:
    """It stands in no build's way, and moves to the folder that replaces this one."""
    # A folder with .git is a repository, which is not a build's to replace.
    return [p for p in folder.iterdir() if _LITTER.fullmatch(p.name) and p.name != ".git"]


def foreign_files(output: Path, ours: Collection[str]) -> str:
    """The first few in a folder that is to be replaced. Refuses one that cannot be."""
    if not output.exists():
        if file := next(filter(Path.is_file, output.parents), None):
            raise BuildError(f"the output {output} would be inside the file {file}; name a folder")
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


def doubtful_files(output: Path) -> list[Path]:
    """Those that only their names show to be ours, because the manifest is lost or damaged."""
    return [] if _listed(_manifest(output)) else [output / name for name in _named(output)]


def _built_files(output: Path) -> set[str]:
    manifest = _manifest(output)
    if manifest and not manifest.keys() & {"built", "graphs", "steps"}:  # another program's
        return set()
    if listed := _listed(manifest):
        return listed
    found = _named(output)
    # Anyone might call a file target.onnx or tokenizer.json, but every bundle also has these.
    marks = {f"{names.TARGET}.probe.npz", f"{names.GREEDY.format(names.VERIFY)}.onnx"}
    return {MANIFEST, TOKENIZER, *found} if marks & found else set()


def _manifest(output: Path) -> dict[str, Any]:
    try:
        return read_json(output / MANIFEST)
    except (OSError, BuildError):
        return {}


def _listed(manifest: dict[str, Any]) -> set[str]:
    built, files = manifest.get("built"), manifest.get("files")
    is_ours = isinstance(built, dict) and "fingerprint" in built
    return {MANIFEST, *files} if is_ours and isinstance(files, dict) else set()


def _named(output: Path) -> set[str]:
    return {path.name for path in output.glob("*") if _BUILT.fullmatch(path.name)}
