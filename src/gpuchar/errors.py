"""The ways in which work ends early."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from gpuchar.terminal import say

EXIT_FINDING, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130
ERROR_PREFIX = "gpuchar: error: "
OUT_OF_MEMORY = "out of memory. Raise the memory limit of this job or shell, or use a machine with more memory"


class GpucharError(Exception):
    """Bad input or environment. The message says what was wrong, where, and what to do."""


class NotReached(GpucharError):
    """Some SM got no work. That says nothing against the GPU."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; is the GPU shared through MPS, or limited by a mask of compute units?")


class Skip(Exception):
    """This device cannot do this cell."""


class WrongData(Exception):
    """A result differs from what it must be: a hardware finding."""

    def __init__(self, message: str, offset_bytes: int | None = None, device: str = "", **facts: object) -> None:
        """`device` is the GPU that held or checked it, where a cell uses several. The facts are stored in the cell."""
        super().__init__(message)
        self.offset_bytes, self.device, self.facts = offset_bytes, device, facts


class RunExit(SystemExit):
    """A run's own exit code, as opposed to the 1 with which Snakemake ends after any failure."""


def explained(error: Exception) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return OUT_OF_MEMORY
    if isinstance(error, ImportError):
        return f"the installation is broken, or there is too little memory to load it: {error}"
    return str(error) if isinstance(error, GpucharError | OSError) else f"{type(error).__name__}: {error}"


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn bad input or a bad environment into one line and exit code 2, and Ctrl-C into exit code 130."""
    try:
        yield
    except (GpucharError, OSError, MemoryError, ImportError) as error:
        say(f"{ERROR_PREFIX}{explained(error)}", aside=True)
        raise SystemExit(EXIT_BAD_INPUT) from None
    except KeyboardInterrupt:
        raise SystemExit(EXIT_INTERRUPTED) from None
