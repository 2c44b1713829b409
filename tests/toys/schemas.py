"""JSON Schemas whose answers are short, even from a model that writes at random."""


def record(**fields):
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields} | closed


def some(items, least=0, most=3):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


WORD = {"type": "string", "maxLength": 6}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
BOOLEAN, NULL = {"type": "boolean"}, {"type": "null"}
SCHEMAS = {
    "cities": {"enum": ["Zürich", "São Paulo", "Kraków", "Zug", "Reykjavík"]},
    "scripts": record(word={"enum": ["東京", "東北", "Москва", "القاهرة", "서울"]}),
    "emoji": some({"enum": ["😀", "😁", "👩‍👩‍👧", "é", "e\u0301"]}, 1),
    "escaped values": some({"enum": ['a"b', "c\\d", "e\nf", "\t", "\x01", "\\u0041", "/"]}, 1),
    "escaped keys": record(**{'say "hi"': BOOLEAN, "a\\b\n": DIGIT, "größe": NULL, "": DIGIT}),
    "markers": record(a={"enum": ["</s>", "<think>", "</tool_call>", "}{"]}, b={"const": "<s>"}),
    "free strings": record(name=WORD, note={"type": "string", "minLength": 2, "maxLength": 4}),
    "nested objects": record(a=record(b=record(c=record(d=DIGIT), e=BOOLEAN)), f=WORD),
    "nested arrays": some(some(some(DIGIT, 1, 2), 0, 2), 1, 2),
    "rows": record(rows=some(record(id=DIGIT, tag={"enum": ["α", "ω"]}), 1)),  # noqa: RUF001
    "optional": record(a=DIGIT, b=BOOLEAN, c=NULL) | {"required": ["b"]},
    "tuple": some(False, 3) | {"prefixItems": [DIGIT, WORD, BOOLEAN]},
    "integers": some({"type": "integer", "minimum": -250, "exclusiveMaximum": 1000}, 1),
    "multiples": record(n={"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 500}),
    "pattern": record(code={"type": "string", "pattern": '^[A-ZÄÖ]{2}["\\\\-][0-9]{3}$'}),
    "formats": record(**{name: {"type": "string", "format": name} for name in ("date", "ipv4")}),
    "unions": some({"anyOf": [DIGIT, NULL, record(x=BOOLEAN), {"const": [1.5, {"é": None}]}]}, 1),
    "tagged": {
        "oneOf": [
            record(kind={"const": "猫"}, lives=DIGIT),
            record(kind={"const": "犬"}, ok=BOOLEAN),
        ]
    },
    "intersection": {"allOf": [{"type": ["integer", "null"], "minimum": 3}, {"maximum": 40}]},
    "recursive": {
        "$defs": {
            "link": record(é=DIGIT, next={"anyOf": [NULL, BOOLEAN, {"$ref": "#/$defs/link"}]})
        },
        "$ref": "#/$defs/link",
    },
}
