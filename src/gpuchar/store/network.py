"""network.json: every test between a fleet's nodes, or imported from pairs of nodes."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpuchar.errors import GpucharError
from gpuchar.store.atomic import write_atomically
from gpuchar.store.folder import RunFolder
from gpuchar.units import MIB

MAX_FILE_BYTES = 256 * MIB
ALL_CARDS = "all"
"""The name of the figure of all GPUs at once. A rail's figure has its GPU's name, such as gpu3."""

Purpose = Literal["first", "partner", "alone", "among", "together", "imported"]
PURPOSES: dict[Purpose, str] = {
    "first": "new pairs",
    "partner": "further partners",
    "alone": "slow pairs again, on a quiet network",
    "among": "slow nodes with each other",
    "together": "all good nodes together",
    "imported": "imported pairs",
}


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


class Port(Stored):
    state: str
    link_layer: str
    rate_bits: float
    """A second."""
    errors: dict[str, int] = {}
    """The error counters that are not zero."""


class Member(Stored):
    name: str
    cards: tuple[str, ...] = ()
    """There are none in an imported run, which has no rails."""
    uuids: tuple[str, ...] = ()
    pool: int = 0
    """Nodes are paired within a pool: they have the same GPUs and the same partition."""
    switch: str = ""
    """The leaf switch, where SLURM knows the topology."""


class Failure(Stored):
    kind: str
    message: str
    blamed: tuple[tuple[str, str], ...] = ()
    """By host and GPU."""

    @property
    def hosts(self) -> set[str]:
        return {host for host, _ in self.blamed}

    @property
    def host(self) -> str:
        """The node at fault, if it is known."""
        return self.blamed[0][0] if len(self.hosts) == 1 else ""


class Figure(Stored):
    bus_bandwidth: Annotated[float, Field(ge=0)]
    """In B/s, or 0 after a failure."""
    seconds: tuple[float, ...] = ()
    size_bytes: int = 0
    ports: dict[str, tuple[str, ...]] = {}
    """The network ports that NCCL used, by host."""
    failure: Failure | None = None

    @property
    def has_wrong_data(self) -> bool:
        return bool(self.failure and self.failure.kind == "wrong_data")


class Job(NamedTuple):
    purpose: Purpose
    hosts: tuple[str, ...]


class Result(Stored):
    round: int
    purpose: Purpose
    hosts: tuple[str, ...] = Field(min_length=2)
    figures: dict[str, Figure] = {}
    lost: str = ""
    """Why the job left no figures."""
    absent: tuple[str, ...] = ()
    """The nodes that kept it from starting, where SLURM shows which."""
    before: dict[str, dict[str, Port]] = {}
    after: dict[str, dict[str, Port]] = {}
    on_sockets: tuple[str, ...] = ()
    """The nodes on which NCCL used sockets although they have InfiniBand."""
    nccl: dict[str, str] = {}
    device: str = ""
    """In an imported run, the device that has the pair's cells."""


class Network(Stored):
    members: tuple[Member, ...]
    size_bytes: int = 0
    results: tuple[Result, ...] = ()
    finished: bool = False
    retests: tuple["Network", ...] = ()
    """The tests of later runs that were merged into the fleet, oldest first."""

    @property
    def rounds(self) -> int:
        return max((result.round for result in self.results), default=0)


Model = TypeVar("Model", bound=Stored)
Rename = Callable[[str], str]


def network_file(fleet: RunFolder) -> Path:
    return fleet.path / "network.json"


def read_stored(path: Path, model: type[Model]) -> Model:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise GpucharError(f"{path} is above the limit of 256 MiB")
    try:
        return model.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "as a whole"
        raise GpucharError(f"{path} cannot be read ({where}): {first['msg']}") from None


def write_stored(path: Path, value: Stored) -> None:
    write_atomically(path, value.model_dump_json(exclude_defaults=True) + "\n")


def read_network(fleet: RunFolder) -> Network | None:
    return read_stored(network_file(fleet), Network) if network_file(fleet).exists() else None


def add_network(source: RunFolder, fleet: RunFolder) -> None:
    """For a run that is merged into a fleet. Merging it again changes nothing."""
    tests: list[Network] = []
    for network in filter(None, map(read_network, (fleet, source))):
        parts = (network.model_copy(update={"retests": ()}), *network.retests)
        tests += [part for part in parts if part not in tests]
    if tests:
        write_stored(network_file(fleet), tests[0].model_copy(update={"retests": tuple(tests[1:])}))


def _renamed(network: Network, host: Rename, text: Rename, uuid: Rename | None) -> Network:
    def by_host(values: dict[str, Any]) -> dict[str, Any]:
        return dict(sorted((host(name), value) for name, value in values.items()))

    values = network.model_dump()
    for member in values["members"]:
        member |= {"name": host(member["name"]), "switch": member["switch"] and host(member["switch"])}
        member["uuids"] = list(map(uuid, member["uuids"])) if uuid else ()
    for result in values["results"]:
        result |= {key: sorted(map(host, result[key])) for key in ("hosts", "absent", "on_sockets")}
        result |= {key: by_host(result[key]) for key in ("before", "after")}
        result |= {"lost": text(result["lost"]), "nccl": {key: text(fact) for key, fact in result["nccl"].items()}}
        for figure in result["figures"].values():
            figure["ports"] = by_host(figure["ports"])
            if failure := figure["failure"]:
                failure["message"] = text(failure["message"])
                failure["blamed"] = sorted((host(name), card) for name, card in failure["blamed"])
    values["members"] = sorted(values["members"], key=itemgetter("name"))
    values["results"] = sorted(values["results"], key=itemgetter("round", "hosts"))
    return Network.model_validate(values | {"retests": [_renamed(one, host, text, uuid) for one in network.retests]})


def copy_network(source: RunFolder, target: RunFolder, host: Rename, text: Rename, uuid: Rename | None = None) -> None:
    """With other names for hosts and switches, and sorted by them, so that the copy does not show the hosts' order.
    Without `uuid`, the GPUs' UUIDs are left out."""
    if network := read_network(source):
        write_stored(network_file(target), _renamed(network, host, text, uuid))
