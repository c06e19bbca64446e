"""The thresholds file: a site's own bounds on figures, its demands on the run, and its waivers."""

import re
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from gpuchar.config.common import parse_waiver
from gpuchar.config.layers import explain, parse_keys, read_bytes
from gpuchar.config.model import Config
from gpuchar.config.registry import shipped
from gpuchar.errors import GpucharError
from gpuchar.fields import Auto, Section, list_of, one_of, single
from gpuchar.gpu.models import listed_models, model_named
from gpuchar.units import Quantity, parse_quantity, parse_share, show_exactly

HOURS = {"h": 1, "d": 24, "w": 7 * 24}
MAX_THRESHOLDS = 1000
MAKERS_WORDS = {"nvidia", "tesla", "geforce", "amd", "instinct"}  # which the listed names leave out


def folded(text: str) -> str:
    return "".join(text.casefold().split())


def _is_listed(model: str) -> bool:
    """As a whole name, such as NVIDIA H100 80GB HBM3, or as parts of one, such as A100-SXM4."""
    words = set(re.findall(r"[^\W_]+", model.casefold())) - MAKERS_WORDS
    is_part = any(all(word in folded(name) for word in words) for name in listed_models())
    return is_part or bool(model_named(model).name)


Bound = Annotated[Quantity, BeforeValidator(lambda value: parse_quantity(single(value)))] | None
Patterns = Annotated[tuple[str, ...], list_of(str, separators=r"\s*[,;]\s*")]


def _known_suites(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    return tuple(one_of("a suite", {*shipped(), *(info.context or ())})(w) for name in names for w in name.split())


Suites = Annotated[Patterns, AfterValidator(_known_suites)]


class Threshold(Section):
    model: str = ""
    suite: Suites = ()
    test: Patterns = ()
    mode: Patterns = ()
    type: Patterns = ()
    variant: Patterns = ()
    metric: Patterns = ()
    min: Bound = None
    max: Bound = None
    min_share: Annotated[float, BeforeValidator(lambda value: parse_share(single(value)))] | None = None

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if (self.min, self.max, self.min_share) == (None, None, None):
            raise ValueError("it has no bound; give min, max or min_share")
        if self.min and self.max and (self.min.unit != self.max.unit or self.min > self.max):
            raise ValueError("no figure can meet both its min and its max")
        return self

    def is_for(self, model: str) -> bool:
        return folded(self.model) in folded(model)

    def __str__(self) -> str:
        sides = {"at least": self.min, "at most": self.max}
        bounds = [f"{words} {show_exactly(*bound)}" for words, bound in sides.items() if bound]
        bounds += [f"at least {100 * self.min_share:g}% of the limit"] if self.min_share is not None else []
        return " and ".join(bounds)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value or []


def _age(value: object) -> timedelta:
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*(h|hours?|d|days?|w|weeks?)", single(value).lower())
    if not match or not float(match[1]):
        raise ValueError(f'"{value}" is not an age; write it like 36h, 7d or 2 weeks')
    return timedelta(hours=float(match[1]) * HOURS[match[2][0]])


class Requirements(Section):
    cards: Annotated[int, Field(ge=1)] | None = None
    model: str = ""
    suites: Suites = ()
    max_age: Annotated[timedelta, BeforeValidator(_age)] | None = None

    @model_validator(mode="after")
    def _demanding(self) -> Self:
        if not (self.cards or self.model or self.suites or self.max_age):
            raise ValueError("it demands nothing; give cards, model, suites or max_age")
        return self


class Policy(Section):
    require: Requirements | None = None
    thresholds: Annotated[tuple[Threshold, ...], BeforeValidator(_listed), Field(max_length=MAX_THRESHOLDS)] = ()
    waive: Annotated[Annotated[tuple[str, ...], list_of(parse_waiver)] | None, Auto] = None
    _content: bytes = b""
    _of_fleet: bool = False

    @property
    def content(self) -> bytes:
        """Of its file, which may be a pipe and so is read only once."""
        return self._content

    def for_one_node(self) -> Self:
        """A fleet's, whose number of GPUs and whose models are those of all nodes."""
        own = self.model_copy(update={"require": self.require and self.require.model_copy(update={"cards": None})})
        own._of_fleet = True
        return own

    def unknown_models(self, present: Collection[str]) -> dict[int, str]:
        """By the threshold's number. They fit none of the `present` models and none that is listed, so are likely
        misspelt."""
        unused = {n: t.model for n, t in enumerate(self.thresholds, 1) if not any(map(t.is_for, present))}
        return {} if self._of_fleet else {n: model for n, model in unused.items() if not _is_listed(model)}

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*cls.model_fields, *(f"require.{key}" for key in Requirements.model_fields)]


def parse_policy(path: Path, suites: Collection[str]) -> Policy:
    """`suites` are known besides those that ship with gpuchar."""
    content = read_bytes(path)
    try:
        policy = Policy.model_validate(parse_keys(content, str(path)), context=suites)
    except ValidationError as error:
        counted_from_one = re.sub(r"^thresholds\.(\d+)\.?", lambda m: f"threshold {int(m[1]) + 1} ", explain(error))
        raise GpucharError(f"{path}: {counted_from_one.replace(' :', ':', 1).removeprefix('config: ')}") from None
    if not (policy.thresholds or policy.require or policy.waive):
        raise GpucharError(f"{path} sets nothing: it needs a list of `thresholds`, or `require` or `waive`")
    policy._content = content
    return policy


def thresholds_of(config: Config) -> bytes | None:
    """The checked content of the file that `health.thresholds` names."""
    if not config.health.thresholds:
        return None
    try:
        return parse_policy(Path(config.health.thresholds).expanduser(), config.suites).content
    except (GpucharError, OSError) as error:
        raise GpucharError(f"health.thresholds: {error}") from None
