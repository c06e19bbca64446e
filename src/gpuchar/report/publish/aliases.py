"""Stable aliases for what identifies a host, a GPU or a person."""

import hmac
import os
import pwd
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuchar.analysis.run import Run
from gpuchar.errors import GpucharError
from gpuchar.store.atomic import replacing
from gpuchar.store.locks import locked
from gpuchar.terminal import say

KEY_VARIABLE = "GPUCHAR_ALIAS_KEY"
SHORTEST_KEY = 16
LETTERS = "bcdfghjklmnpqrstvwxz"  # no digit, which a host list would fold, and no vowel, which would make words
NO_IDENTITY = ("", "unknown", "cpu", "reference")
SHORTEST_PART = 4  # a shorter name, such as "ci", is a part of too many words
HOMES = r"/(?:home|users|Users)/([\w.-]+)"
OF_HISTORY = {"card": "uuid", "serial": "serial", "host": "host"}
UUID = r"(?:gpu-|mig-)?([0-9a-f]{8})-[0-9a-f-]{27}"
PATTERNS = {
    # It may name a host or a network that the run knows nothing else of. Numbers and words such as INFO stay.
    "setting": r"\b[NR]CCL_\w+=(?!(?:[A-Z]+|-?\d+),?(?:\s|$))\S+",
    # In quotes a path may hold anything. Outside, a space belongs to it if the next word has a slash too.
    "path": r"""(?<=')~?/[^']+(?=')|(?<=")~?/[^"]+(?=")"""
    r"""|(?:(?<![\w.)\]<])|(?<=\s-\w)|(?<=^-\w))(?:~[\w-]*|\.\.?)?/[^\s'",;:)]+(?: \w[\w.-]*/[^\s'",;:)]+)*""",
    "uuid": r"(?:GPU-|MIG-)?[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?i:(?:GPU|MIG)-[0-9a-f]{4}[0-9a-f-]*)",
    "user": r"(?<![\w.+%-])[\w.+%-]+(?=@)",
    "address": r"(?<![\w.])(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?!\.?\w)"
    r"|(?i:(?<![\w:])(?:(?:[0-9a-f]{1,4}:){7}|(?:[0-9a-f]{1,4}:)+:(?:[0-9a-f]{1,4}:)*)[0-9a-f]{1,4}(?!\w))",
}
APART = r"(?!(?<=[^\W\d_])[^\W\d_]|(?<=\d)\d)"  # a place that is not between two letters, or between two digits
DOMAIN = r"(?:\.[^\W_][\w-]*)*"


def _stored_key(path: Path) -> bytes:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.exists() and path.stat().st_size):
        with locked(path.with_suffix(".lock"), waiting_for=""):
            if not (path.exists() and path.stat().st_size):  # another command may have made it meanwhile
                with replacing(path) as partial:
                    partial.touch(mode=0o600)
                    partial.write_text(secrets.token_hex(16) + "\n")
                say(f"Created the secret key for aliases in {path}. Keep it, and do not publish it.")
    return path.read_bytes()


def alias_key() -> bytes:
    """Host names are easy to guess, so without a secret anyone could try them against the aliases."""
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gpuchar" / "alias-key"
    given = os.environb.get(KEY_VARIABLE.encode())
    source, key = (path, _stored_key(path)) if given is None else (KEY_VARIABLE, given)
    if len(key.strip()) < SHORTEST_KEY:
        raise GpucharError(f"{source} must hold a secret of at least {SHORTEST_KEY} characters")
    return key.strip()


def alias(key: bytes, kind: str, name: str) -> str:
    return f"{kind}-" + "".join(LETTERS[byte % len(LETTERS)] for byte in hmac.digest(key, name.encode(), "sha256")[:8])


def has_aliases(value: object) -> bool:
    """A command that names one cannot run."""
    return bool(re.search(rf"({'|'.join([*PATTERNS, 'hosts?', 'name', 'serial'])})-[{LETTERS}]{{8}}", str(value)))


class Aliases:
    """Those of some runs. With no key, nothing is replaced."""

    def __init__(self, key: bytes | None, runs: Sequence[Run] = (), words: Iterable[str] = ()) -> None:
        self.key = key
        self.words = list(filter(None, words))
        self._names = [("name", word) for word in self.words] + [name for run in runs for name in _identities(run)]
        self._devices = {device.name for run in runs for device in run.devices}

    def with_history(self, history: pd.DataFrame) -> "Aliases":
        """A run may be named after a GPU that it no longer has."""
        more = Aliases(self.key, words=self.words)
        earlier = [(kind, name) for column, kind in OF_HISTORY.items() for name in history[column].unique()]
        more._names, more._devices = [*earlier, *self._names], self._devices
        return more

    @cached_property
    def _known(self) -> dict[str, tuple[str, str]]:
        """Each kind and name, by the ways to write it in lower case. A host may lack its domain."""
        hosts = (name for kind, name in self._names if kind == "host" and name[:1].isalpha())
        forms = {name.partition(".")[0]: ("host", name) for name in hosts} | {known[1]: known for known in self._names}
        return {form.lower(): known for form, known in forms.items() if form.lower() not in NO_IDENTITY}

    @cached_property
    def in_text(self) -> Callable[[str], str]:
        if self.key is None:
            return str
        stems = [re.sub(r"\d.*", "", form) for form, (kind, _) in self._known.items() if kind == "host"]
        uuids = {form: found[1] for form in self._known if (found := re.fullmatch(UUID, form))}
        patterns = PATTERNS | {
            "uuid": rf"{PATTERNS['uuid']}|{anywhere(uuids.values())}(?:-?[0-9a-fA-F]{{4}}){{0,6}}",
            "hosts": rf"{anywhere(filter(None, stems))}\d*\[[\d,-]+\][\w.-]*",
            "domain": rf"(?<=@)[^\W_][\w-]*{DOMAIN}",
            "known": rf"(?P<form>{anywhere(self._known.keys() - uuids)}\d*)(?P<rest>{DOMAIN})",
        }
        pattern = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()))
        return cache(partial(pattern.sub, self._replacement))  # a fleet's nodes repeat each other's texts

    @property
    def fingerprint(self) -> str | None:
        """Tells keys apart, and gives none away."""
        return None if self.key is None else self.of("key", "fingerprint")

    def of(self, kind: str, name: str) -> str:
        """For a field that is wholly one name. A host may be called gpu1, as a device is, so fields are told apart."""
        is_nobody = name in NO_IDENTITY or (kind == "uuid" and name.startswith("unknown-"))  # a lost GPU
        return name if self.key is None or is_nobody else alias(self.key, kind, name)

    def of_card(self, card: str) -> str:
        """Records know a GPU by its UUID, or where it has none, by its name."""
        return card if card in self._devices else self.of("uuid", card)

    def _replacement(self, found: re.Match[str]) -> str:
        kind, name = found.lastgroup or "", found[0]
        if kind == "setting":
            variable, _, value = name.partition("=")
            return f"{variable}={self.of('name', value)}"
        if kind != "known":  # what follows an @ may be a host
            return self.of(*self._known.get(name.lower().partition(".")[0], (kind, name)))
        kind, name = self._known.get(found["form"].lower(), ("name", found["form"]))
        return self.of(kind, name) + ("" if kind == "host" else self.in_text(found["rest"]))

    def within(self, value: Any) -> Any:
        """For settings, where a string that starts as a path does is one to its end."""
        if isinstance(value, dict):
            return {key: self.within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item) for item in value]
        if not isinstance(value, str):
            return value
        return self.of("path", value) if value.startswith("/") else self.in_text(value)


def _any(names: Iterable[str]) -> str:
    """A pattern for the longest of these names. It is a tree of their beginnings, since a fleet has thousands."""
    rests = defaultdict(list)
    for name in set(names):
        rests[name[:1]].append(name[1:])
    branches = [
        re.escape(first) + (re.escape(rest[0]) if len(rest) == 1 else f"(?:{_any(rest)})")
        for first, rest in sorted(rests.items(), reverse=True)
    ]
    return "|".join(branches) or "(?!)"


def anywhere(names: Iterable[str]) -> str:
    """A pattern for these names in any letter case. Only a short one must stand apart from other letters, and from
    other digits: n1 is found in n1gpu0, but not in run1 or n12."""
    folded = {name.lower() for name in names}
    short = {name for name in folded if len(name) < SHORTEST_PART}
    return rf"(?i:{_any(folded - short)}|{APART}(?:{_any(short)}){APART})"


def _identities(run: Run) -> list[tuple[str, str]]:
    """Kinds and names. The users are the publisher, the run's owner, and those whose homes its config names."""
    manifest, cluster = run.manifest, run.manifest.config.get("cluster") or {}
    users = re.findall(HOMES, str(manifest.config))
    for user_id in (os.getuid(), run.folder.manifest.stat().st_uid):
        with suppress(KeyError):
            users.append(pwd.getpwuid(user_id).pw_name)
    hosts = [manifest.host.get("name"), *(d.host for d in manifest.devices), *(node.name for node in manifest.nodes)]
    hosts += [path.name for path in run.folder.history.glob("*/")]
    # An imported test between hosts is stored as one device, with their names for a UUID.
    hosts += [host for d in manifest.devices if d.name.startswith("nodes") for host in d.uuid.split(",")]
    names: dict[str, Iterable[object]] = {
        "domain": [domain for host in hosts if host and "." in (domain := host.partition(".")[2])],
        "name": [cluster.get("account"), cluster.get("reservation")],
        "user": users,
        "serial": [device.serial for device in manifest.devices],
        "uuid": [device.uuid for device in manifest.devices],
        "host": hosts,
    }
    return [(kind, str(name)) for kind, of_kind in names.items() for name in of_kind if name]
