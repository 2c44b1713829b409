"""The C++ library's tokenizer beside `tokenizers`: differences in ids, and speed on one core.

It also compares the ids of chats with those of the Python runtime.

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
from ssdc.checkpoint.text import read_chat_template
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.progress import Progress
from ssdc.text import samples
from ssdc.text.comparison import added_names, attempt
from ssdc.text.tables import text_tables
from ssdc_runtime._core import TextTables
from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.text.tokenizer import Tokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-4.0-350m",
    "allenai/OLMo-2-0425-1B-Instruct",
]
TEXTS, BATCH, CHATS = 100_000, 1000, 500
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


def compare_chats(tables: TextTables, tokenizer: Tokenizer) -> str:
    """A refusal is a string. Some templates refuse some orders of roles, in both languages."""
    differences = refusals = 0
    for chat in islice(samples.chats(added_names(tokenizer), seed=1), CHATS):
        theirs = attempt(tokenizer.encode, chat)
        ours = attempt(tables.encode_chat, [(each["role"], each["content"]) for each in chat])
        if isinstance(ours, str) and isinstance(theirs, str):
            refusals += 1
        else:
            differences += ours != theirs
    return f"{differences} differ, and both refuse {refusals}"


def measure(model: str) -> None:
    source = open_source(model, Path.cwd())
    loaded, template = read_tokenizer(source), read_chat_template(source)
    document, variables = loaded.document, loaded.special_tokens
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, TOKENIZER).write_text(document, encoding="utf-8")
        tokenizer = Tokenizer(
            Path(folder), {"chat_template": template, "special_tokens": variables}
        )
    began = time.process_time()
    data = text_tables(document, template, variables, Progress())
    made = time.process_time()
    tables = TextTables(data, 2**30)
    print(f"{model}\n  {len(data) / 1e6:.1f} MB of tables, made in {made - began:.1f} s", end="")
    print(f" and loaded in {1000 * (time.process_time() - made):.0f} ms")

    def ours(texts: list[str]) -> list[list[int]]:
        return [tables.encode(text) for text in texts]

    def theirs(texts: list[str]) -> list[list[int]]:  # its quickest way, which keeps no offsets
        return [each.ids for each in tokenizer.library.encode_batch_fast(texts)]

    texts = samples.texts(added_names(tokenizer), seed=1)
    batches = [list(islice(texts, BATCH)) for _ in range(TEXTS // BATCH)]
    pages = [page.read_text() for page in Path(__file__).parents[1].glob("docs/*.md")]
    print(f"  {TEXTS} generated texts: {compare(ours, theirs, batches)}")
    print(f"  the manual's pages: {compare(ours, theirs, [pages] * 3)}")
    print(f"  {CHATS} generated chats: {compare_chats(tables, tokenizer)}", flush=True)


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for name in sys.argv[1:] or MODELS:
        measure(name)
