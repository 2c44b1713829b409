"""A bundle's text tables, in the order of runtime/src/text/tables.h.

A build never fails for them. Where C++ could not do as Python does, they hold the reason instead.
"""

import json
from collections.abc import Mapping
from functools import lru_cache

from ssdc.checkpoint.tokenizer import runtime_tokenizer
from ssdc.progress import Progress
from ssdc.text.chat import chat_part
from ssdc.text.comparison import chat_difference, text_difference
from ssdc.text.decoder import decoder
from ssdc.text.encoder import Json, encoder, parsed
from ssdc.text.packing import UnsupportedError, pack
from ssdc_runtime import names
from ssdc_runtime._core import TextTables
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.tokenizer import Tokenizer

_HEADER = pack(("ssdc text", names.TEXT_FORMAT))
_CONTEXT = 2**30  # for the comparison, in which no prompt is too long
_NO_TEMPLATE = "this model has no chat template; give the prompt as raw text"


def text_tables(
    document: str, source: str | None, special_tokens: Mapping[str, str], progress: Progress
) -> bytes:
    """From a tokenizer.json, and a chat template with its variables."""
    settings = json.dumps({"chat_template": source, "special_tokens": special_tokens})
    tables, refusal = _compiled(document, settings)
    if refusal:
        progress.note(f"In C and C++, {refusal}")
    return tables


@lru_cache(maxsize=2)  # a target is often built at several settings
def _compiled(document: str, settings: str) -> tuple[bytes, str]:
    manifest = json.loads(settings)
    parts = parsed(document)  # first, so that its peak of memory is over when the tokenizer loads
    tokenizer = runtime_tokenizer(document, manifest)
    try:
        text = _text(parts, tokenizer)
    except Exception as error:  # a tokenizer raises nothing narrower
        reason = f"its tokenizer has {error}" if isinstance(error, UnsupportedError) else error
        refusal = f"this bundle takes only ids, because {reason}"
        return _HEADER + pack(refusal), refusal
    if not (source := manifest["chat_template"]):
        return text + pack(_NO_TEMPLATE), ""
    try:
        chat = pack(("", chat_part(tokenizer, source, manifest["special_tokens"])))
        literals = ChatTemplate(source, {}).literals
        if difference := chat_difference(TextTables(text + chat, _CONTEXT), tokenizer, literals):
            raise ValueError(difference)
    except Exception as error:  # nor does a template
        refusal = f"this bundle takes raw prompts but no chats: {error}"
        return text + pack(refusal), refusal
    return text + chat, ""


def _text(document: Json, tokenizer: Tokenizer) -> bytes:
    """All that comes before the part for chats."""
    library = tokenizer.vocabulary
    encoding, decoding = encoder(document, library), decoder(document, library)
    bare, whole = (library.encode("a", add_special_tokens=each) for each in (False, True))
    start = whole.index(bare[0]) if bare else len(whole)
    around = whole[:start], whole[start + len(bare) :]
    text = _HEADER + pack(("", tokenizer._longest_token, around, encoding, decoding))
    tables = TextTables(text + pack(_NO_TEMPLATE), _CONTEXT)
    if difference := text_difference(tables, tokenizer, len(decoding[1])):
        raise ValueError(difference)
    return text
