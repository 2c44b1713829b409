"""Where a checkpoint's files come from: a local folder or the Hugging Face hub."""

import re
import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.textfile import read_json

ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
TEMPLATE_FILES = (  # the tokenizer's in transformers' order of preference, and then a processor's
    "additional_chat_templates/default.jinja",
    "chat_template.jinja",
    "tokenizer_config.json",
    "chat_template.json",
    "processor_config.json",
)
_OPTIONAL = sorted({"generation_config.json", *TOKENIZER_SETTINGS, *TEMPLATE_FILES})
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?", re.ASCII)
_HUB_PAGE = re.compile(r"https?://(?:huggingface\.co|hf\.co)/([^/]+/[^/]+)(?:/tree/([^/]+))?/?")
_WRONG_KIND = "; ssdc needs a model in transformers' layout, a PEFT adapter, or a GGUF file's name"
_MENDS = {"tokenizer.json": "; transformers writes one when it loads a tokenizer and saves it"}
_LFS_POINTER = b"version https://git-lfs"


class Source(ABC):
    """The files of one checkpoint, fetched one by one as they are needed."""

    name: str
    is_path = False  # whether the name is a path on this machine
    revision: str | None = None
    _absence = ""  # ends the message for a missing file

    @abstractmethod
    def identity(self) -> str:
        """A string that changes whenever the checkpoint does."""

    @abstractmethod
    def _locate(self, filename: str) -> Path | None: ...

    def origin(self) -> dict[str, str | None]:
        """For the manifest: where to find it again."""
        return {"source": self.name}

    def has(self, filename: str) -> bool:
        """It fetches nothing."""
        return self.is_local(filename)

    def is_local(self, filename: str) -> bool:
        """Whether the file can be read with no download."""
        return self._locate(filename) is not None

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
            hint = _WRONG_KIND if filename == "config.json" else self._absence
            raise BuildError(f"{self.name} has no {filename}{hint or _MENDS.get(filename, '')}")
        return path

    def read_json(self, filename: str, *, optional: bool = False) -> dict[str, Any]:
        """The object in a JSON file. A missing optional file reads as an empty one."""
        path = self.find(filename) if optional else self.require(filename)
        return read_json(path) if path else {}


class FolderSource(Source):
    is_path = True

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._folder = folder

    def identity(self) -> str:
        paths = {*self._folder.iterdir(), *(self._folder / name for name in _OPTIONAL)}
        files = sorted(path for path in paths if path.is_file() and not path.name.startswith("."))
        return ";".join(
            f"{path.name}:{path.stat().st_size}:{path.stat().st_mtime_ns}"
            for path in files
            if path.suffix in (".json", ".safetensors", ".jinja", ".pt", ".bin")
        )

    def is_description(self) -> bool:
        """Whether it holds only a config and a vocabulary, to ask about a model elsewhere."""
        held = {path.name for path in self._folder.iterdir() if not path.name.startswith(".")}
        return held <= {"config.json", "tokenizer.json"}

    def _locate(self, filename: str) -> Path | None:
        path = self._folder / filename
        return path if path.is_file() else None


class HubSource(Source):
    def __init__(self, repository: str, revision: str | None = None, first: str = "") -> None:
        self.name, self.revision = repository, revision
        # Every later file is taken from the commit that the first came from.
        path = self._download(first, revision) if first else self._download_config()
        self._snapshot = path.parents[first.count("/")]

    def _download_config(self) -> Path:
        """A model's, or else an adapter's."""
        try:
            return self._download("config.json", self.revision)
        except BuildError as error:
            with suppress(BuildError, ValueError):  # which is for a malformed id
                if isinstance(error.__cause__, hub_errors.RemoteEntryNotFoundError):
                    return self._download(ADAPTER_CONFIG, self.revision)
                cached = huggingface_hub.try_to_load_from_cache(
                    self.name, ADAPTER_CONFIG, revision=self.revision
                )
                if isinstance(cached, str):
                    return Path(cached)
            raise

    def identity(self) -> str:
        # A bundle that was built offline without one of these is stale once it can be fetched.
        present = [filename for filename in _OPTIONAL if self._locate(filename)]
        is_whole = {"generation_config.json", "tokenizer_config.json"} <= {*present}
        if self._absence and not is_whole and self.is_local("config.json"):
            warnings.warn(
                f"the hub cannot be reached, and the cached copy of {self.name} may lack its end "
                "tokens, sampling defaults or chat template",
                stacklevel=1,
            )
        return f"{self.name}@{self._snapshot.name}:{present}"

    def has(self, filename: str) -> bool:
        return self.is_local(filename) or filename in self._published

    def is_local(self, filename: str) -> bool:
        return (self._snapshot / filename).is_file()

    def download_bytes(self, weight_bytes: int) -> int:
        files = [*self._snapshot.glob("*.safetensors")] or self._snapshot.glob("*.bin")
        cached = sum(path.stat().st_size for path in files)
        return max(0, weight_bytes - cached)

    def _locate(self, filename: str) -> Path | None:
        if self.is_local(filename):
            return self._snapshot / filename
        if filename not in self._published:
            return None
        return self._download(filename, revision=self._snapshot.name)

    @cached_property
    def _published(self) -> list[str]:
        # Not list_repo_files, which has no timeout, and with no network retries for 23 s.
        try:
            patience = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
            info = huggingface_hub.model_info(
                self.name, revision=self._snapshot.name, timeout=patience
            )
            return [file.rfilename for file in info.siblings or []]
        except Exception:  # the kinds depend on the HTTP library of the hub's version
            self._absence = " in the local cache, and the hub cannot be reached"
            return []

    def _download(self, filename: str, revision: str | None) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, filename, revision=revision))
        except hub_errors.GatedRepoError as error:
            raise BuildError(f"{self.name} is gated: {self._access}") from error
        except hub_errors.RevisionNotFoundError as error:
            raise BuildError(
                f"{self.name} has no revision {revision}; give a branch, a tag or a commit"
            ) from error
        except hub_errors.RemoteEntryNotFoundError as error:
            raise BuildError(f"{self.name} has no {filename}{_WRONG_KIND}") from error
        except Exception as error:  # as above
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise BuildError(
                f"{self.name} is not a folder, and its {filename} could not be fetched from the "
                f"hub{f' at revision {revision}' if revision else ''}, nor found in its cache. "
                f"Check the spelling and the network. If the model is gated, {self._access}. "
                f"A private model needs the token too ({cause})"
            ) from error

    @property
    def _access(self) -> str:
        """A mirror or a token without the right reports a gate as any other failure."""
        return (
            f"sign in at https://huggingface.co/{self.name}, accept its terms and licence there, "
            "wait until access is granted, and then run `hf auth login` or set HF_TOKEN"
        )


def names_hub_model(text: str) -> bool:
    """Whether it is spelt like `owner/name`, or like the address of a model's page."""
    return bool(_HUB_PAGE.fullmatch(text) or ("/" in text and _HUB_ID.fullmatch(text)))


def refuse_model_file(path: Path) -> None:
    """Say what a file of weights is, if one stands where a model's folder or a recipe should."""
    if path.suffix.lower() == ".gguf":
        raise BuildError(
            f"{path} is a GGUF file, which can only be a recipe's `model`; `ssdc init` writes a "
            "recipe for it"
        )
    if path.suffix.lower() in (".safetensors", ".bin", ".pt", ".pth", ".onnx") and path.is_file():
        raise BuildError(
            f"{path} is one file of a model; name the folder that holds its config.json"
        )


def open_source(model: str, recipe_folder: Path, revision: str | None = None) -> Source:
    """The checkpoint that a recipe names. A folder beside the recipe wins over a hub id."""
    if page := _HUB_PAGE.fullmatch(model):
        return HubSource(page[1], revision or page[2])
    # ~ of an unknown user, or too long a name
    with as_build_error(f"the model {model} is not a folder: ", RuntimeError, OSError):
        path = recipe_folder / Path(model).expanduser()
        if not path.exists():  # the recipe may come from Windows
            path = recipe_folder / Path(model.replace("\\", "/")).expanduser()
    if path.is_dir():
        if revision:
            raise BuildError(f"{model} is a folder, and `revision` applies only to a hub id")
        return FolderSource(path.resolve())
    if path.is_file() or not _HUB_ID.fullmatch(model):
        refuse_model_file(path)
    if path.is_file():
        raise BuildError(f"the model {model} is a file; name the folder that holds its config.json")
    if not _HUB_ID.fullmatch(model) or path.exists():
        raise BuildError(
            f"the model {model} is not a folder (looked for {path.resolve()}) or a hub id"
        )
    return HubSource(model, revision)
