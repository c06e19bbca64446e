"""Locks that the kernel releases when their holder dies, and that work between users."""

import errno
import fcntl
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from gpuchar.errors import GpucharError
from gpuchar.terminal import say

NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
WAITING = "waiting for {}, which another gpuchar job is using"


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
    """Waits for the lock if told what to call it ("" to wait silently), and else raises `BlockingIOError`. Where the
    file system has no flock, as Lustre may not, a file in this host's lock folder stands in."""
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
                if waiting_for:
                    say(WAITING.format(waiting_for))
                fcntl.flock(file, mode)
            if not os.path.samestat(os.fstat(file.fileno()), place.stat()):
                raise FileNotFoundError(errno.ENOENT, "the lock was removed while gpuchar waited for it", str(place))
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough: a child may hold a copy
            return
    raise GpucharError(f"{place.parent} cannot hold locks (flock); set GPUCHAR_LOCK_DIR to a folder on a local disk")


def host_lock(whole_host: bool, wait: bool = False) -> AbstractContextManager[None]:
    """Every cell shares it, so that one which needs the whole host can wait for the others."""
    return locked(_in_lock_folder("host"), shared=not whole_host, waiting_for="the host" if wait else None)


def card_lock(uuid: str, wait: bool = False) -> AbstractContextManager[None]:
    return locked(_in_lock_folder(uuid), waiting_for=uuid if wait else None)


@contextmanager
def asking_for(uuids: Iterable[str]) -> Iterator[None]:
    """A resident worker keeps its GPU's lock between cells, until somebody asks for the GPU."""
    with ExitStack() as stack:
        for uuid in uuids:
            stack.enter_context(locked(_in_lock_folder(f"{uuid}-wanted"), shared=True, waiting_for=""))
        yield


def is_asked_for(uuids: Iterable[str]) -> bool:
    try:
        for uuid in uuids:
            with locked(_in_lock_folder(f"{uuid}-wanted")):
                pass
    except BlockingIOError:
        return True
    return False


@contextmanager
def alone_on(uuids: Sequence[str], *, whole_host: bool, wait: bool = True) -> Iterator[None]:
    """Without `wait`, a lock that is taken raises `BlockingIOError`."""
    with ExitStack() as stack:
        with asking_for(uuids if wait else ()):
            stack.enter_context(host_lock(whole_host, wait))
            for uuid in sorted(uuids):
                stack.enter_context(card_lock(uuid, wait))
        yield
