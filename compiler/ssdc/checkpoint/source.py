"""Where a checkpoint's files come from: a local folder or the Hugging Face hub."""

import json
import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from ssdc.errors import BuildError

_OPTIONAL = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_LFS_POINTER = b"version https://git-lfs"


class Source(ABC):
    """The files of one checkpoint, fetched one by one as they are needed."""

    name: str
    _absence = ""  # ends the message for a missing file

    @abstractmethod
    def identity(self) -> str:
        """A string that changes whenever the checkpoint does."""

    @abstractmethod
    def _locate(self, filename: str) -> Path | None: ...

    def download_bytes(self, weight_bytes: int) -> int:
        """How much of a checkpoint of this size has still to be fetched."""
        return 0

    def find(self, filename: str) -> Path | None:
        path = self._locate(filename)
        if path is not None:
            with path.open("rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise BuildError(f"{path} is a Git LFS pointer; run `git lfs pull` there")
        return path

    def require(self, filename: str) -> Path:
        path = self.find(filename)
        if path is None:
            raise BuildError(f"{self.name} has no {filename}{self._absence}")
        return path

    def read_json(self, filename: str, *, optional: bool = False) -> dict[str, Any]:
        """The object in a JSON file. A missing optional file reads as an empty one."""
        path = self.find(filename) if optional else self.require(filename)
        if path is None:
            return {}
        try:
            document = json.loads(path.read_bytes())
        except ValueError as error:
            raise BuildError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(document, dict):
            raise BuildError(f"{path} must hold a JSON object")
        return document


class FolderSource(Source):
    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._folder = folder

    def identity(self) -> str:
        files = sorted(path for path in self._folder.iterdir() if path.is_file())
        return ";".join(
            f"{path.name}:{path.stat().st_size}:{path.stat().st_mtime_ns}"
            for path in files
            if path.suffix in (".json", ".safetensors", ".jinja")
        )

    def _locate(self, filename: str) -> Path | None:
        path = self._folder / filename
        return path if path.is_file() else None


class HubSource(Source):
    def __init__(self, repository: str) -> None:
        self.name = repository
        # Every later file is taken from the commit that config.json came from.
        self._snapshot = self._download("config.json", revision=None).parent

    def identity(self) -> str:
        # A bundle that was built offline without one of these is stale once it can be fetched.
        present = [filename for filename in _OPTIONAL if self._locate(filename)]
        if self._absence and not {"generation_config.json", "tokenizer_config.json"} <= {*present}:
            warnings.warn(
                f"the hub cannot be reached, and the cached copy of {self.name} may lack its end "
                "tokens, sampling defaults or chat template",
                stacklevel=1,
            )
        return f"{self.name}@{self._snapshot.name}:{present}"

    def download_bytes(self, weight_bytes: int) -> int:
        cached = sum(path.stat().st_size for path in self._snapshot.glob("*.safetensors"))
        return max(0, weight_bytes - cached)

    def _locate(self, filename: str) -> Path | None:
        if (self._snapshot / filename).is_file():
            return self._snapshot / filename
        if filename not in self._published:
            return None
        return self._download(filename, revision=self._snapshot.name)

    @cached_property
    def _published(self) -> list[str]:
        try:
            return huggingface_hub.list_repo_files(self.name, revision=self._snapshot.name)
        except Exception:  # the kinds depend on the HTTP library of the hub's version
            self._absence = " in the local cache, and the hub cannot be reached"
            return []

    def _download(self, filename: str, revision: str | None) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, filename, revision=revision))
        except hub_errors.GatedRepoError as error:
            raise BuildError(
                f"{self.name} is gated: accept its terms at https://huggingface.co/{self.name}, "
                "then run `hf auth login` or set HF_TOKEN"
            ) from error
        except Exception as error:  # as above
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise BuildError(
                f"{self.name} is not a folder, and its {filename} could not be fetched from the "
                "hub. Check the spelling and the network, and set HF_TOKEN if the model is "
                f"private or gated ({cause})"
            ) from error


def open_source(model: str, recipe_folder: Path) -> Source:
    """The checkpoint that a recipe names. A folder beside the recipe wins over a hub id."""
    path = recipe_folder / Path(model).expanduser()
    if path.is_dir():
        return FolderSource(path.resolve())
    if model.startswith((".", "/", "~")) or model.count("/") > 1 or path.exists():
        raise BuildError(f"the model {model} is not a folder (looked for {path.resolve()})")
    return HubSource(model)
