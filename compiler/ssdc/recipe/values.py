"""The values in a recipe, and the ways that people spell them. Nothing ambiguous is guessed."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, get_args

import pydantic
from pydantic import BeforeValidator, Field

from ssdc.drafters import DRAFTERS
from ssdc.errors import BuildError

PrecisionName = Literal["fp32", "fp16", "bf16", "fp8", "nvfp4", "int8", "int4"]
NamedPlatform = Literal["cpu", "cuda", "rtx", "tensorrt", "jetpack6"]
PlatformName = Literal["auto", NamedPlatform]
KindName: Any = Literal[tuple(DRAFTERS)]

_PRECISIONS = {
    "fp32": ("float32", "f32"),
    "fp16": ("float16", "f16", "half"),
    "bf16": ("bfloat16",),
    "fp8": ("float8", "e4m3"),
    "int8": ("8bit", "w8a16"),
    "int4": ("4bit", "w4a16"),
}
_PLATFORMS = {"tensorrt": ("trt",), "rtx": ("tensorrtrtx",)}
_CALIBRATIONS = {"none": ("none", "no", "off", "false"), "auto": ("auto", "yes", "on", "true")}
_WHOLE = r"\+?(\d{1,18}|\d{1,3}([,_ ]\d{3}){1,5})(\.0)?"  # but not 4.000, which may be thousands
_MULTIPLE = r"(\d{1,9}(\.\d{1,2})?) ?([kKmM])"
_SIZE = r"(\d{1,18}(\.\d{1,9})?) ?([kKmMgGtT][iI]?)?[bB]?"
_SHARE = r"(\d{0,3}[.,]?\d{1,17}(?:[eE]-\d{1,2})?) ?(?:(%)|/ ?([1-9]\d{0,8}))?"
_LEAST_BARE_SIZE = 10**6  # below it, a unit was forgotten


def _spelt(names: Any, synonyms: Mapping[str, tuple[str, ...]]) -> BeforeValidator:
    """Case, spaces, dashes and underscores do not count."""
    known = {name: name for name in get_args(names)}
    known |= {synonym: name for name, others in synonyms.items() for synonym in others}

    def read(value: Any) -> Any:
        return known.get(re.sub(r"^torch\.|[-_\s]", "", str(value).lower()), value)

    spellings = (*known, *map(str.upper, get_args(names)))
    return BeforeValidator(read, json_schema_input_type=Literal[spellings])


def _whole(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(_WHOLE, value.strip())):
        return int(re.sub(r"\D", "", match[1]))
    return value


def _tokens(value: Any) -> Any:
    """8k is 8192, as it is wherever a context is named."""
    if isinstance(value, str) and (match := re.fullmatch(_MULTIPLE, value.strip())):
        return int(Fraction(match[1]) * (1 << 10 if match[3] in "kK" else 1 << 20))
    return _whole(value)


def _size(value: Any) -> Any:
    match = re.fullmatch(_SIZE, str(value).strip()) if isinstance(value, str | int) else None
    if not match:
        raise ValueError(f"{value!r} is not a size; write one such as 64GiB or 80GB")
    if match[0] == match[1] and float(match[1]) < _LEAST_BARE_SIZE:
        raise ValueError(f"{match[1]} needs a unit, as in {match[1]}GiB or {match[1]}MiB")
    return f"{match[1]}{match[3] or ''}B"


def _devices(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    devices = re.split(r"\s*,\s*|\s+", str(value).strip())
    if len(devices) == 1 and devices[0].isdecimal() and devices[0] != "0":
        raise ValueError(
            f"{value!s:.40} could be a count or a GPU's number; write a list, as [1] or [0, 1]"
        )
    return devices


def _calibration(value: Any) -> Any:
    """Anything but these words is a file."""
    word = str(value).strip().lower()
    return next((name for name, words in _CALIBRATIONS.items() if word in words), value)


def _share(value: Any) -> Any:
    """0.3, 30% and 3/10 are one share. So is 0,3, since no share has thousands."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(_SHARE, value.strip())):
        raise ValueError(f"{value!r:.40} is not a share; write one such as 0.3 or 30%")
    return float(match[1].replace(",", ".")) / (100 if match[2] else int(match[3] or 1))


def whole(
    least: int, most: int, read: Callable[[Any], Any] = _whole, pattern: str = _WHOLE
) -> BeforeValidator:
    """For an integer within limits, which may also be written as text."""

    def check(value: Any) -> int:
        if type(number := read(value)) is not int or not least <= number <= most:
            raise ValueError(
                f"must be a whole number from {least} to {most}, but found {value!s:.40}"
            )
        return number

    written = (
        Annotated[int, Field(ge=least, le=most)] | Annotated[str, Field(pattern=f"^({pattern})$")]
    )
    return BeforeValidator(check, json_schema_input_type=written)


_ANY_SIZE = Annotated[int, Field(ge=_LEAST_BARE_SIZE)] | Annotated[str, Field(pattern=f"^{_SIZE}$")]

Precision = Annotated[PrecisionName, _spelt(PrecisionName, _PRECISIONS)]
CacheName = Literal["int8"]
Cache = Annotated[CacheName, _spelt(CacheName, {"int8": ("8bit",)})]
AnyPlatform = Annotated[PlatformName, _spelt(PlatformName, _PLATFORMS)]
OnePlatform = Annotated[NamedPlatform, _spelt(NamedPlatform, _PLATFORMS)]
ExpertsName = Literal["auto", "chosen", "all"]
Experts = Annotated[ExpertsName, _spelt(ExpertsName, {})]
AttentionName = Literal["auto", "fused", "primitives"]
Attention = Annotated[AttentionName, _spelt(AttentionName, {"primitive": "primitives"})]
VocabularyName = Literal["shared", "translate"]
Vocabulary = Annotated[
    VocabularyName, _spelt(VocabularyName, {"shared": ("same",), "translate": ("translated",)})
]
Weight = Annotated[
    float, Field(gt=0, lt=1), BeforeValidator(_share, json_schema_input_type=float | str)
]
Kind = Annotated[KindName, _spelt(KindName, {})]
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
Calibration = Annotated[Text, BeforeValidator(_calibration, json_schema_input_type=Text | bool)]
Context = Annotated[int, whole(2, 1 << 20, _tokens, f"{_WHOLE}|{_MULTIPLE}")]
Size = Annotated[
    pydantic.ByteSize, Field(ge=1), BeforeValidator(_size, json_schema_input_type=_ANY_SIZE)
]
Device = Annotated[int, whole(0, 1023)]
Devices = Annotated[
    tuple[Device, ...],
    BeforeValidator(_devices, json_schema_input_type=list[Device] | Literal[0] | str),
]


def read_size(size: int | str) -> int:
    try:
        return int(pydantic.TypeAdapter(Size).validate_python(size))
    except pydantic.ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error", f"{size!r} is too small a size")
        raise BuildError(str(cause)) from error
