"""Field types that accept values as people type them."""

import difflib
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema, model_validator

from gpuchar.units import exact_size, parse_quantity, parse_size

T = TypeVar("T")
MAX_LIST_LENGTH = 4096


def fold_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def not_one_of(value: str, noun: str, choices: Iterable[str]) -> ValueError:
    choices = list(choices)
    nearest = difflib.get_close_matches(value.lower(), choices, n=1, cutoff=0.5)
    advice = f'did you mean "{nearest[0]}"?' if nearest else f"choose from {', '.join(choices)}"
    return ValueError(f'"{value}" is not {noun}; {advice}')


def single(value: object) -> str:
    """The text of one value; a list of one counts."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if value is None or isinstance(value, list | tuple | Mapping):
        raise ValueError("expected one value")
    return str(value).strip()


def command_words(value: object, if_empty: str = "expected a command") -> tuple[str, ...]:
    """One string is split into words as a shell would, but nothing in it is expanded."""
    words = value if isinstance(value, list | tuple) else shlex.split(single(value))
    if not words:
        raise ValueError(if_empty)
    return tuple(map(single, words))


def one_of(noun: str, choices: Iterable[str], aliases: Mapping[str, str] | None = None) -> Callable[[object], str]:
    choices = tuple(choices)
    spellings = {choice.lower(): choice for choice in choices} | dict(aliases or {})

    def parse(value: object) -> str:
        text = single(value)
        if text.lower() not in spellings:
            raise not_one_of(text, noun, choices)
        return spellings[text.lower()]

    return parse


def list_of(parse: Callable[[str], T], separators: str = r"[,;\s]+") -> BeforeValidator:
    """A list, one value, or values in one string. Repeats are dropped."""

    def split(value: object) -> tuple[T, ...]:
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        words = [word for item in items for word in re.split(separators, single(item)) if word]
        if not words:
            raise ValueError("expected at least one value")
        if len(words) > MAX_LIST_LENGTH:
            raise ValueError(f"{len(words):,} values are above the limit of {MAX_LIST_LENGTH:,}")
        return tuple(dict.fromkeys(map(parse, words)))

    return BeforeValidator(split)


def is_auto(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("", "auto", "none", "null", "~"))


def _bandwidth(value: object) -> float:
    """In B/s, unless it has a unit. As in a size, `g` alone is binary."""
    if not (text := single(value)).lower().endswith("/s"):
        return float(text)
    rate, unit = parse_quantity(re.sub(r"(?i)([kmgt])i?/s", r"\1iB/s", text))
    if unit != "B/s":
        raise ValueError(f'"{text}" is not a bandwidth; write it like 3352 GB/s')
    return rate


Bandwidth = Annotated[float, Field(ge=1e8), BeforeValidator(_bandwidth)]
Auto = BeforeValidator(lambda value: None if is_auto(value) else value)
Size = Annotated[
    int,
    BeforeValidator(lambda value: parse_size(single(value))),
    PlainSerializer(exact_size),
    WithJsonSchema({"type": ["string", "number"]}),
]


class Section(BaseModel):
    """A group of keys. Letter case does not matter, and an unknown key is an error that names the nearest."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, values: Any) -> Any:
        if isinstance(values, cls):
            return values
        if not isinstance(values, Mapping):
            raise ValueError(f"expected keys and values, such as {{{next(iter(cls.model_fields), 'key')}: ...}}")
        folded = {fold_key(key): value for key, value in values.items()}
        for key in folded:
            if key not in cls.model_fields:
                raise not_one_of(key, "a key", cls.known_keys())
        return folded

    @classmethod
    def known_keys(cls) -> list[str]:
        """This section's keys, and those below it, which people put one level too high."""
        inner = [
            f"{name}.{key}"
            for name, field in cls.model_fields.items()
            for key in getattr(field.annotation, "model_fields", ())
        ]
        return [*cls.model_fields, *inner]


TIME_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_seconds(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", single(value).lower())
    if not match or match[2] not in TIME_UNITS:
        raise ValueError(f'"{value}" is not a length of time; write it like 90, 30min or 2h')
    return float(match[1]) * TIME_UNITS[match[2]]


Seconds = Annotated[float, BeforeValidator(parse_seconds)]
