"""Writing a file so that it is either whole or absent."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOM_BYTES = 2**18
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise naming_the_disk(error, path.parent) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes | Iterable[str | bytes]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        for part in [content] if isinstance(content, str | bytes) else content:
            file.write(part.encode() if isinstance(part, str) else part)


def naming_the_disk(error: OSError, place: Path) -> OSError:
    message = f"the disk that holds {place.absolute()} is full ({error.strerror}); free some space"
    return OSError(error.errno, message) if error.errno in DISK_FULL and "the disk" not in str(error) else error


def require_room(folder: Path) -> None:
    """Tries it out, because a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=next(filter(Path.is_dir, (folder, *folder.absolute().parents)))) as file:
            file.write(bytes(ROOM_BYTES))
    except OSError as error:
        raise naming_the_disk(error, folder) from None
