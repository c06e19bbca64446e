"""Small runs of named hosts and GPUs on chosen days."""

import uuid
from zlib import crc32

from stored_runs import CARD, READ, record_of, store_run

from gpuchar.judge.runs import aggregate
from gpuchar.store.cells import Record

WRONG = "wrong"


def uuid_of(card):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, card)}"


def dated_run(folder, host, day, cards, cells=(READ,), readings=None, config=None, **device):
    """`cards` has each GPU's speed, or WRONG, by a name that stands for its UUID. `readings` are by that name too."""

    def record(card, speed):
        if speed == WRONG:
            return Record().fail("wrong_data", "a bit flipped at offset 4096")
        return record_of(speed * 3e12, limit=3.35e12, readings=[(readings or {}).get(card, {})])

    devices = [
        CARD.model_copy(
            update={"name": f"gpu{i}", "host": host, "uuid": uuid_of(card), "serial": f"165{crc32(card.encode())}"}
            | device
        )
        for i, card in enumerate(cards)
    ]
    records = {cell: [record(*item) for item in cards.items()] for cell in cells}
    created = day if isinstance(day, str) else f"2026-01-{day:02}T09:00:00+00:00"
    run = store_run(folder / f"{host}-{day}".replace(":", ""), records, *devices, created=created, **config or {})
    aggregate(run.folder)
    return run.path
