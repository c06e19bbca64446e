"""Sizes as people type them, and quantities as people read them."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MAX_SIZE_BYTES = 16 * TIB
MOST_DECIMALS = 9
LOPSIDED = 0.01  # the difference between the two sides of an interval, as a share of its value

_SIZE = re.compile(r"(\d+\.?\d*(?:e[+-]?\d{1,2})?|\.\d+)\s*([a-z]*)")
_SIZE_UNITS = {"": GIB, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_NUMBER = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(.*)")
_DECIMAL = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_RATES = {"b/s": "B/s", "flop/s": "FLOP/s", "flops": "FLOP/s", "op/s": "OP/s", "ops": "OP/s", "/s": "1/s", "hz": "Hz"}
_UNITS = (
    {prefix + name: (scale, unit) for prefix, scale in _DECIMAL.items() for name, unit in _RATES.items()}
    | {f"{prefix}ib/s": (1024**power, "B/s") for power, prefix in enumerate("kmgt", start=1)}
    | {name: (scale, "s") for name, scale in {"s": 1, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}.items()}
    | {f"{prefix}{bits}": (scale / 8, "B/s") for prefix, scale in _DECIMAL.items() for bits in ("bit/s", "bits/s")}
    | {"cycles": (1, "cycles")}
)
_USUAL_PREFIX = {"B/s": ("G", 1e9), "FLOP/s": ("T", 1e12), "OP/s": ("T", 1e12), "Hz": ("M", 1e6)}
_USUAL_PREFIX |= dict.fromkeys(("J/FLOP", "J/OP", "J/B"), ("p", 1e-12))


def parse_size(value: object) -> int:
    """Bytes. A bare number is GiB, as in O2; `k`, `m`, `g` and `GiB` are binary; `GB` is decimal."""
    text = str(value).strip().lower()
    match = _SIZE.fullmatch(text)
    if not match or match[2] not in _SIZE_UNITS:
        comma = ", with a decimal point and no comma" if "," in text else ""
        raise ValueError(f'"{value}" is not a size; write it like 512m, 1 GiB, 1GB or 0.5 (GiB){comma}')
    size_bytes = int(Decimal(match[1]) * _SIZE_UNITS[match[2]])
    if size_bytes > MAX_SIZE_BYTES:
        bare = f' (a bare number is GiB; for bytes write "{text} B")' if not match[2] else ""
        raise ValueError(f'"{value}" is above the limit of {exact_size(MAX_SIZE_BYTES)}{bare}')
    return size_bytes


class Quantity(NamedTuple):
    value: float
    unit: str


def _number_and_unit(text: str, example: str) -> tuple[float, str]:
    if "," in text or not (match := _NUMBER.fullmatch(text.casefold())):
        raise ValueError(f'"{text}" is not a number like {example}, with a decimal point and no comma')
    return float(match[1]), match[2]


def parse_quantity(text: str) -> Quantity:
    """A rate or a time, in its base unit."""
    number, name = _number_and_unit(text, "2900 GB/s")
    if found := re.search(r"([KMGTP])i?b(/s|ps)$", text):
        raise ValueError(f'"{text}" may mean bits or bytes; write {found[1]}bit/s or {found[1]}B/s')
    if name not in _UNITS:
        raise ValueError(f'"{text}" needs a unit such as GB/s, GiB/s, TFLOP/s, TOP/s, M/s, us, ns or cycles')
    return Quantity(number * _UNITS[name][0], _UNITS[name][1])


def parse_share(text: str) -> float:
    number, sign = _number_and_unit(text, "90% or 0.9")
    share = number / 100 if sign else number
    if sign not in ("", "%") or share > 1 or (share == 1 and not sign):
        raise ValueError(f'"{text}" is not a share; write it like {number if number <= 100 else 90:g}% or 0.9')
    return share


def exact_size(size_bytes: int) -> str:
    """The shortest text that `parse_size` reads back as the same number."""
    for name, unit in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size_bytes and size_bytes % unit == 0:
            return f"{size_bytes // unit}{name}"
    return f"{size_bytes}B"


def show_size(size_bytes: float) -> str:
    for name, unit in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.4g} {name}"
    return f"{size_bytes:.0f} B"


def display_unit(unit: str, value: float) -> tuple[str, float]:
    """The unit in which to show a value like this one, and how many base units it holds."""
    if unit in _USUAL_PREFIX:
        prefix, scale = _USUAL_PREFIX[unit]
        return prefix + unit, scale
    if unit == "s":
        return next(((n, s) for n, s in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if abs(value) >= s), ("ns", 1e-9))
    if unit == "1/s":
        return next(((n, s) for n, s in (("G/s", 1e9), ("M/s", 1e6), ("k/s", 1e3)) if value >= s), ("/s", 1.0))
    return unit, 1.0


def show_number(value: float) -> str:
    """Three significant digits at least, and never an exponent."""
    if not math.isfinite(value):
        return "unknown"
    decimals = 0 if value == 0 else max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"


def show(value: float | None, unit: str) -> str:
    if value is None or not math.isfinite(value):
        return "unknown"
    if unit == "B":
        return show_size(value)
    name, scale = display_unit(unit, value)
    return f"{show_number(value / scale)} {name}".strip()


def _decimals_apart(value: float, bound: float, fewest: int = 1) -> int:
    differing = (n for n in range(fewest, MOST_DECIMALS + 1) if round(value, n) != round(bound, n))
    return next(differing, fewest)


def apart(value: float, bound: float, unit: str) -> tuple[str, str]:
    """A value and its bound, with enough digits to tell them apart."""
    texts = show(value, unit), show(bound, unit)
    if texts[0] != texts[1] or not abs(value - bound) > 0:
        return texts
    name, scale = display_unit(unit, value)
    decimals = _decimals_apart(value / scale, bound / scale, len(show_number(value / scale).partition(".")[2]) + 1)
    return f"{value / scale:,.{decimals}f} {name}".strip(), f"{bound / scale:,.{decimals}f} {name}".strip()


def show_share(share: float, bound: float = math.nan) -> str:
    """In percent, with enough decimals to tell it from its bound."""
    return f"{share:,.{_decimals_apart(100 * share, 100 * bound)}%}"


def show_exactly(value: float, unit: str) -> str:
    """A number that a person wrote, with all its digits up to six."""
    name, scale = display_unit(unit, value)
    return f"{float(f'{value / scale:.6g}'):,.12g} {name}".strip()


def show_interval(value: float, low: float, high: float) -> str:
    """As a share of the value: ±0.12%, which is its longer side, or -14.49% to +0.09% where that would mislead."""
    if not value or math.isnan(high - low):
        return ""
    below, above = 1 - low / value, high / value - 1
    if abs(above - below) > LOPSIDED:
        return f"-{below:.2%} to +{above:.2%}"
    return f"±{max(below, above, 0.0001):.2%}"


def show_range(low: float, high: float, unit: str) -> str:
    """3,197 to 3,248 GB/s."""
    first, last = show(low, unit), show(high, unit)
    return last if first == last else f"{first.removesuffix(' ' + last.partition(' ')[2])} to {last}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def in_words(items: Iterable[str]) -> str:
    """a, b and c."""
    *first, last = [*items] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def first_few(items: Sequence[object]) -> str:
    """Three of them, and how many more there are."""
    named = ", ".join(map(str, items[:3]))
    return named if len(items) <= 3 else f"{named} and {len(items) - 3} more"


def show_age(age: timedelta) -> str:
    hours = max(age / timedelta(hours=1), 0)
    number, unit = (round(hours / 24, 1), "day") if hours >= 48 else (round(hours, 1), "hour")
    return f"{number:,g} {unit}" + ("" if number == 1 else "s")
