"""Texts and chats that try the edges of a tokenizer and of a template."""

import random
from collections.abc import Iterator, Sequence

Chat = list[dict[str, str]]

_PARTS = (
    *("the", "The", " quick", "HTTPServer", "naïve", "I'm", "'LL", "'\u017f", "don\u2019t", "x_1"),
    *("7", "2024", "3.14159", "\u0663\u0664", "½", "Ⅷ", "...", "?!", "/", "://", "{{", "<", "|>"),
    *(" ", " ", " ", "  ", "       ", "\t", "\n", "\n\n", "\r\n", " \n ", "\x0b", "\x1c", "\x85"),
    *("\xa0", "\u2003", "\u2028", "\u3000", "\u200b", "\ufeff", "\0", "▁", "Ġ", "\ufffd", "<0x41>"),
    *(
        "日本語",
        "こんにちは",
        "。",
        "한국어",
        "\u1112\u1161\u11ab",
        "Привет",
        "مرحبا",
        "हिन्दी",
        "ไทย",
    ),
    *("🙂", "👩\u200d👩\u200d👧", "👍🏽", "🇯🇵", "❤\ufe0f", "\U00020000", "\U0010ffff"),
    *("e\u0301", "a\u0302\u0323", "\u0301", "\u212b", "ﬁ", "ǅ", "\uff1c/s\uff1e"),
)
_RANGES = ((0, 0x80), (0x80, 0x3000), (0x3000, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000))


def texts(names: Sequence[str], seed: int = 0) -> Iterator[str]:
    """Endlessly. `names` are whatever else they should hold, such as added tokens."""
    chance = random.Random(seed)

    def part() -> str:
        kind = chance.random()
        if kind < 0.1 and names:
            name = chance.choice(names)
            return chance.choice([name, name, name[:-1], name[1:]])
        return (
            chr(chance.randrange(*chance.choice(_RANGES))) if kind < 0.2 else chance.choice(_PARTS)
        )

    while True:
        if text := "".join(part() for _ in range(chance.choice([1, 2, 4, 8, 30]))):
            yield text


def chats(names: Sequence[str], seed: int = 0) -> Iterator[Chat]:
    """Endlessly. Most have their turns in the usual order."""
    chance, contents = random.Random(seed), texts(names, seed)
    while True:
        roles = ["system"] * chance.randrange(2) + ["user", "assistant"] * chance.randrange(3)
        roles.append("user")
        if chance.random() < 0.2:
            roles.insert(
                chance.randint(0, len(roles)), chance.choice(["assistant", "tool", "user"])
            )
        yield [
            {"role": role, "content": next(contents) if chance.random() < 0.95 else ""}
            for role in roles
        ]
