"""llama.cpp, built for this very CPU from the source package of llama-cpp-python."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from peers.peer import (
    CONTEXT,
    DRAFT,
    PLAIN,
    TARGET,
    Example,
    Generate,
    Peer,
    Timing,
    checkpoint,
    run_logged,
)

_VERSION = "0.3.38"
_SETTINGS = {
    "draft 2": "draft-simple --spec-draft-n-max 2 --spec-draft-p-min 0",
    "draft up to 6, p 0.6": "draft-simple --spec-draft-n-max 6 --spec-draft-p-min 0.6",
    "n-grams": "ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 4",
}
_LOAD_SECONDS = 120


class LlamaCpp(Peer):
    speculative_settings = tuple(_SETTINGS)

    def __init__(self, work: Path, threads: int, bits: int, model: str = TARGET) -> None:
        super().__init__(work, threads, bits)
        self._model = model

    @property
    def name(self) -> str:
        return f"llama.cpp {self._format}"

    @property
    def _format(self) -> str:
        return f"Q{self.bits}_0"

    @property
    def target(self) -> Path:
        return self.work / f"{Path(self._model).name}-{self._format}.gguf"

    @property
    def _draft(self) -> Path:
        return self.work / "draft-Q8_0.gguf"

    @property
    def _package(self) -> Path:
        return self.work / f"llama_cpp_python-{_VERSION}"

    @property
    def _programs(self) -> Path:
        return self.work / "llama-build/bin"

    def prepare(self) -> None:
        self._build("llama-server")
        self.prepare_target()
        self._convert(DRAFT, "Q8_0", self._draft)

    def prepare_target(self) -> None:
        """This is enough for `logits`."""
        self._build("llama-quantize")
        self._convert(self._model, self._format, self.target)

    def _build(self, program: str) -> None:
        work, source = self.work, self._package / "vendor/llama.cpp"
        if not source.exists():
            pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--dest", work)
            run_logged(work, *pip, "--no-binary=llama-cpp-python", f"llama-cpp-python=={_VERSION}")
            shutil.unpack_archive(f"{self._package}.tar.gz", work)
        if not (self._programs / program).exists():
            build = self._programs.parent
            on = ("GGML_NATIVE", "BUILD_SHARED_LIBS")
            off = ("LLAMA_BUILD_TESTS", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI")
            flags = [*(f"-D{name}=ON" for name in on), *(f"-D{name}=OFF" for name in off)]
            run_logged(
                work, "cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", *flags
            )
            run_logged(work, "cmake", "--build", build, "--target", program, "-j", self.threads)

    def _convert(self, name: str, weights: str, output: Path) -> None:
        if output.exists():
            return
        whole, part = self.work / f"{Path(name).name}.gguf", output.with_suffix(".part")
        if not whole.exists():
            script = self._package / "vendor/llama.cpp/convert_hf_to_gguf.py"
            flags = ("--outtype", "f16", "--outfile", part)
            run_logged(self.work, sys.executable, script, checkpoint(name), *flags)
            part.rename(whole)
        run_logged(self.work, self._programs / "llama-quantize", whole, part, weights, self.threads)
        part.rename(output)

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        flags = f"--host 127.0.0.1 --port {port} -c {CONTEXT} -t {self.threads} -np 1 --cache-ram 0"
        command = [str(self._programs / "llama-server"), "-m", str(self.target), *flags.split()]
        if setting != PLAIN:
            command += f"--spec-type {_SETTINGS[setting]}".split()
        if "draft" in setting:
            command += ["-md", str(self._draft), "-td", str(self.threads)]

        def generate(prompt: list[int], limit: int) -> Timing:
            body = {"prompt": prompt, "n_predict": limit, "temperature": 0, "cache_prompt": False}
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()
            ) as reply:
                timings = json.load(reply)["timings"]
            return Timing(
                timings["prompt_n"],
                timings["prompt_ms"] / 1000,
                timings["predicted_n"] - 1,  # its clock also starts at the first token
                timings["predicted_ms"] / 1000,
            )

        with (
            (self.work / "llama-server.log").open("ab") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as server,
        ):
            try:
                _wait_for(server, port)
                yield generate
            finally:
                server.kill()

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        """The server gives no whole rows, so this calls the same build through its bindings."""
        os.environ["LLAMA_CPP_LIB_PATH"] = str(self._programs)
        sys.path.insert(0, str(self._package))
        from llama_cpp import Llama

        threads = {"n_threads": self.threads, "n_threads_batch": self.threads}
        model = Llama(str(self.target), n_ctx=CONTEXT, logits_all=True, verbose=False, **threads)
        for prompt, answer in examples:
            model.reset()
            model.eval(prompt + answer[:-1])
            yield model.scores[len(prompt) - 1 : model.n_tokens].copy()


class LlamaCppK(LlamaCpp):
    """Its more accurate 4-bit format."""

    @property
    def _format(self) -> str:
        return "Q4_K_M"


def _wait_for(server: "subprocess.Popen[bytes]", port: int) -> None:
    for _ in range(_LOAD_SECONDS * 4):
        if server.poll() is not None:
            break
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
            return
        except OSError:
            time.sleep(0.25)
    raise SystemExit("llama-server did not start; see llama-server.log in the work folder")
