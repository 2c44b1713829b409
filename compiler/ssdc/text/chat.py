"""The part of the tables that is for chats, as runtime/src/text/chat.h reads it."""

from collections.abc import Mapping

from ssdc.text.template import template
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.markers import ROLES
from ssdc_runtime.text.tokenizer import Tokenizer


def chat_part(
    tokenizer: Tokenizer, source: str, special_tokens: Mapping[str, object]
) -> tuple[object, ...]:
    sources = {**special_tokens, "chat_template": source}
    variables = {**special_tokens, "tools": None, "documents": None, "add_generation_prompt": True}
    compiled, literals = ChatTemplate(source, {})._compiled
    markers = tokenizer.markers
    names = [name.strip() for name in markers.names.values() if name.strip()]
    joined = "\0".join(names)
    return (
        [(name, text) for name, text in sources.items() if isinstance(text, str)],
        template(compiled.environment.parse(source), variables),
        "".join(sorted({letter for letter in "".join(names) if not letter.isspace()})),
        "".join(sorted({name[index] for name in names for index in (0, -1)})),
        sorted({*ROLES, *filter(str.isidentifier, literals)}),
        sorted(t for t in literals if t.strip() not in joined and not markers.pattern.search(t)),
        [
            (token, token in markers._unknown, markers._letter_by_letter(name))
            for token, name in sorted(markers.names.items())
        ],
    )
