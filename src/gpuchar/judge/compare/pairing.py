"""Which earlier GPUs each GPU is set against."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpuchar.store.manifest import Device


class Pair(NamedTuple):
    card: Device
    partners: tuple[Device, ...]
    """Several stand for their median."""

    @property
    def is_same_card(self) -> bool:
        return [partner.uuid for partner in self.partners[:2]] == [self.card.uuid] != ["unknown"]


def pair_cards(before: Sequence[Device], after: Sequence[Device]) -> list[Pair]:
    """A GPU's partner is itself, wherever it sits now; else the GPU that had its place; else all of its model."""
    uses = Counter(device.uuid for device in before) | Counter(device.uuid for device in after)
    # The device cpu and imported GPUs have a word for a UUID.
    by_uuid = {d.uuid: d for d in before if uses[d.uuid] == 1 and d.uuid not in ("cpu", "unknown")}
    one_host_each = all(len({device.host for device in side}) == 1 for side in (before, after))
    still_there = {device.uuid for device in after} & set(by_uuid)

    def place(device: Device) -> tuple[str, str]:
        return "" if one_host_each else device.host, device.name

    by_place = {place(device): device for device in before if device.uuid not in still_there}
    by_model = {model: tuple(d for d in before if d.model == model) for model in {device.model for device in before}}
    of_any_model = tuple(before) if len(by_model) == 1 else ()

    def partners(card: Device) -> tuple[Device, ...]:
        partner = by_uuid.get(card.uuid) or by_place.get(place(card))
        return (partner,) if partner else by_model.get(card.model, of_any_model)

    return [Pair(card, partners(card)) for card in after]


def cards_gone(before: Sequence[Device], pairs: Sequence[Pair]) -> list[tuple[str, str]]:
    """The host and name of each earlier GPU that no later GPU stands for. Being part of a new GPU's median counts
    only if no GPU has a partner of its own: else one new GPU would hide all that left a fleet."""
    groups = {id(pair.partners): pair.partners for pair in pairs}.values()
    kept = {(d.host, d.name) for group in [g for g in groups if len(g) == 1] or groups for d in group}
    return [(d.host, d.name) for d in before if (d.host, d.name) not in kept]
