"""Locks that the kernel releases when their holder dies, and that work between users."""

import errno
import fcntl
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuchar.errors import GpucharError
from gpuchar.terminal import say

NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def _in_lock_folder(name: str) -> Path:
    folder = Path(os.environ.get("GPUCHAR_LOCK_DIR") or "/tmp")  # not TMPDIR, which differs between users and jobs
    return folder / f"gpuchar-{re.sub(r'[^A-Za-z0-9-]', '_', name)}.lock"


def _open_shared(path: Path) -> int:
    """flock needs no write access, and in a sticky folder O_CREAT is refused on another user's file."""
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
        return descriptor
    try:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)  # on NFS, an exclusive lock does need it
    except PermissionError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


@contextmanager
def locked(path: Path, *, shared: bool = False, waiting_for: str | None = None) -> Iterator[None]:
    """Waits for the lock if told what to call it, and else raises `BlockingIOError`. Where the file system has no
    flock, as Lustre may not, a file in this host's lock folder stands in."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    for place in (path, _in_lock_folder(hashlib.sha256(bytes(path.resolve())).hexdigest()[:16])):
        with open(_open_shared(place), "rb") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in NO_FLOCK:
                    continue
                if waiting_for is None or not isinstance(error, BlockingIOError):
                    raise
                say(f"waiting for {waiting_for}, which another gpuchar job is using")
                fcntl.flock(file, mode)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough: a wedged child holds a copy
            return
    raise GpucharError(f"{place.parent} cannot hold locks (flock); set GPUCHAR_LOCK_DIR to a folder on a local disk")


@contextmanager
def alone_on(uuids: Iterable[str], *, whole_host: bool, wait: bool = True) -> Iterator[None]:
    """Every cell shares the host's lock, so that one which needs the whole host can wait for the others. Without
    `wait`, a lock that is taken raises `BlockingIOError`."""
    with ExitStack() as stack:
        for name, label in {"host": "the host", **{uuid: uuid for uuid in sorted(uuids)}}.items():
            shared = name == "host" and not whole_host
            stack.enter_context(locked(_in_lock_folder(name), shared=shared, waiting_for=label if wait else None))
        yield
