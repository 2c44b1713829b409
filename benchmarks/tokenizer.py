"""The C++ library's tokenizer beside `tokenizers`: differences in ids, and speed on one core.

usage: python benchmarks/tokenizer.py [MODEL]...    which are names on the Hub, or folders
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from ssdc.checkpoint.source import open_source
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.progress import Progress
from ssdc.text import samples
from ssdc.text.comparison import added_names
from ssdc.text.tables import text_tables
from ssdc_runtime._core import TextTables
from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.text.tokenizer import Tokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"]
TEXTS, BATCH = 100_000, 1000
Encode = Callable[[list[str]], list[list[int]]]


def compare(ours: Encode, theirs: Encode, batches: list[list[str]]) -> str:
    """The two take turns, and are timed by the processor's clock."""
    seconds, differences = {ours: 0.0, theirs: 0.0}, 0
    for batch in batches:
        results = []
        for encode in seconds:
            began = time.process_time()
            results.append(encode(batch))
            seconds[encode] += time.process_time() - began
        differences += sum(one != other for one, other in zip(*results, strict=True))
    return f"{differences} differ, {seconds[theirs] / seconds[ours]:.1f} times its speed"


def measure(model: str) -> None:
    document = read_tokenizer(open_source(model, Path.cwd())).document
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, TOKENIZER).write_text(document, encoding="utf-8")
        tokenizer = Tokenizer(Path(folder), {})
    tables = TextTables(text_tables(document, None, {}, Progress()), 2**30)

    def ours(texts: list[str]) -> list[list[int]]:
        return [tables.encode(text) for text in texts]

    def theirs(texts: list[str]) -> list[list[int]]:  # its quickest way, which keeps no offsets
        return [each.ids for each in tokenizer.library.encode_batch_fast(texts)]

    texts = samples.texts(added_names(tokenizer), seed=1)
    batches = [list(islice(texts, BATCH)) for _ in range(TEXTS // BATCH)]
    pages = [page.read_text() for page in Path(__file__).parents[1].glob("docs/*.md")]
    print(f"{model}\n  {TEXTS} generated texts: {compare(ours, theirs, batches)}")
    print(f"  the manual's pages: {compare(ours, theirs, [pages] * 3)}", flush=True)


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for name in sys.argv[1:] or MODELS:
        measure(name)
