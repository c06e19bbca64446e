"""Settings that several suites share."""

from typing import Annotated

from pydantic import Field

from gpuchar.fields import Section, list_of, one_of

LEVELS = ("native", "cupy")


class HostPacedSettings(Section):
    """The settings of a suite whose figures depend on the host, which is noisier than a GPU's memory."""

    precision: float = Field(
        0.05,
        gt=0,
        lt=1,
        description="Replaces sampling.precision in this suite. It is wider, because these figures depend on the host"
        " and are noisier.",
    )


class RuntimeCallSettings(HostPacedSettings):
    levels: Annotated[tuple[str, ...], list_of(one_of("a level", LEVELS))] = Field(
        LEVELS, description="native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy."
    )
