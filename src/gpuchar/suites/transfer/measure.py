"""A variant is a size on the host link, and "to gpuN" between GPUs."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gpuchar.gpu import amd, calls, host
from gpuchar.gpu.call_sequence import FinishedWork
from gpuchar.gpu.card import Gpu
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.stopwatch import across_cards
from gpuchar.gpu.words import WORDS, Words
from gpuchar.suite import Bench, Cell, Sample, Skip, Trial, bandwidth
from gpuchar.suite.chase import CHASE, Chase
from gpuchar.suite.sizes import geometric
from gpuchar.suites.transfer import Transfer
from gpuchar.suites.transfer.link import link_limit, peer_limit
from gpuchar.suites.transfer.routes import COPIES, End, Route
from gpuchar.units import GIB, KIB, MIB, exact_size

MEMORY_SHARE = 0.2  # of what is free on the host and on the GPU, for one buffer
HOST_SAMPLE_BYTES, PEER_SAMPLE_BYTES, MOST_COPIES = 256 * MIB, GIB, 16
LATENCY_BELOW_BYTES, LATENCY_COPIES = 64 * KIB, 50
BETWEEN_CARDS_BYTES, RING_BYTES = 256 * MIB, 64 * MIB


def _largest(most_bytes: int, *gpus: Gpu, host_buffers: int = 1) -> int:
    room = min(host.available_bytes() // host_buffers, *(gpu.free_bytes() for gpu in gpus))
    return min(most_bytes, int(MEMORY_SHARE * room)) // KIB * KIB


def _sizes(largest: int) -> list[int]:
    return sorted({*geometric(4, largest, 0.5, 4), largest})


def _copies(size_bytes: int, *routes: Route) -> int:
    """Enough that the start of a sample is lost in it."""
    is_between_cards = any(not (route.source.on_host or route.target.on_host) for route in routes)
    return max(1, min(MOST_COPIES, (PEER_SAMPLE_BYTES if is_between_cards else HOST_SAMPLE_BYTES) // size_bytes))


def _trial(
    variant: str,
    routes: Sequence[Route],
    size_bytes: int,
    run: Callable[[], list[Sample]],
    limits: dict[str, float | None],
    gated: bool = True,
    **axes: object,
) -> Trial:
    def each_route(step: Callable[[Route, int], None], index: int) -> None:
        for route in routes:
            step(route, size_bytes)

    verify, prepare = (partial(each_route, step) for step in (Route.check, Route.prepare))
    return Trial(
        variant,
        lambda index: run(),
        verify,
        prepare,
        limits=limits,
        gated=gated,
        axes=axes or {"size_bytes": size_bytes},
    )


def _host_route(direction: str, cell: Cell, bench: Bench, words: Words, size_bytes: int) -> Route:
    ends = End.allocate(cell.type, words, size_bytes), End.allocate("device", words, size_bytes)
    source, target = ends if direction == "h2d" else reversed(ends)
    key = bench.key(direction, words.gpu.device.name)
    return Route(source, target, size_bytes, key, words.gpu if cell.mode == "kernel" else None)


def _one_way(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    near = os.sched_getaffinity(0)
    if cell.type == "pinned_far":
        # Pages are taken from the node of the CPU that pins them.
        os.sched_setaffinity(0, host.far_cpus(bench.device, bench.allowed_cpus))
    gpu = bench.gpu
    sizes = _sizes(_largest(settings.max_size, gpu))
    route = _host_route(cell.test, cell, bench, Words(gpu), sizes[-1])
    os.sched_setaffinity(0, near)
    is_pageable = cell.type == "pageable"

    def trial(size_bytes: int) -> Trial:
        copies = 1 if is_pageable and size_bytes > MIB else _copies(size_bytes)
        waited = None
        if cell.mode == "engine" and size_bytes <= LATENCY_BELOW_BYTES:
            copy = calls.to_device if cell.test == "h2d" else calls.to_host
            work = [copy(route.target.address, route.source.address, size_bytes, gpu.stream)]
            waited = FinishedWork("native", "host", work, gpu.stream, LATENCY_COPIES)

        def run() -> list[Sample]:
            rate = bandwidth(copies * size_bytes, bench.stopwatch.time([route.moving(size_bytes)] * copies))
            if not waited:
                return [rate]
            route.check(size_bytes)  # before the next copies could mend it
            route.prepare(size_bytes)
            return [rate, Sample("latency", statistics.median(waited.play()), "s")]

        # A copy of pageable memory blocks the host, which could then never open the gate.
        limits = {"bandwidth": link_limit(bench.device, settings)}
        return _trial(exact_size(size_bytes), [route], size_bytes, run, limits, gated=not is_pageable)

    return list(map(trial, sizes))


def _at_once(routes: Sequence[Route], size_bytes: int, bench: Bench, total: str, *each: str) -> list[Sample]:
    copies = _copies(size_bytes, *routes)
    span_s, each_s = bench.stopwatch.together([[route.moving(size_bytes)] * copies for route in routes], len(routes))
    directions = (
        bandwidth(copies * size_bytes, elapsed_s, name) for name, elapsed_s in zip(each, each_s, strict=False)
    )
    return [bandwidth(len(routes) * copies * size_bytes, span_s, total), *directions]


def _both(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    sizes, words = _sizes(_largest(settings.max_size, bench.gpu)), Words(bench.gpu)
    routes = [_host_route(direction, cell, bench, words, sizes[-1]) for direction in ("h2d", "d2h")]
    limit = link_limit(bench.device, settings)
    limits = {"bandwidth": limit and 2 * limit, "to_device": limit, "to_host": limit}
    return [_trial(exact_size(n), routes, n, partial(_at_once, routes, n, bench, *limits), limits) for n in sizes]


def _latency(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    """The ring is far longer than the steps of all samples, so no cache has seen a line before."""
    size_bytes = _largest(min(RING_BYTES, settings.max_size), bench.gpu)
    ring = bench.gpu.allocate_pinned(size_bytes).ctypes.data
    return [Chase(bench, size_bytes).trial(ring, size_bytes, in_own_l2=False)]


def _peer(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    gpu, by_kernel = bench.gpu, cell.mode == "kernel"
    size_bytes = _largest(min(BETWEEN_CARDS_BYTES, settings.max_size), gpu, *bench.other_gpus)
    words = Words(gpu)
    sent, received = (End.allocate("device", words, size_bytes) for _ in range(2))
    chase = Chase(bench, size_bytes) if by_kernel and amd.counts_cycles(bench.device) else None
    reached: list[Gpu] = []

    def turn_to(peer: Gpu, is_direct: bool, prepare: Callable[[int], object], index: int) -> None:
        """One peer at a time: without an NVSwitch, a GPU can have only eight."""
        if reached and reached != [peer]:
            gpu.leave(last := reached.pop())
            last.leave(gpu)
        if is_direct and not reached:
            gpu.reach(peer)
            peer.reach(gpu)
            reached.append(peer)
        prepare(index)

    def trials_with(peer: Gpu) -> list[Trial]:
        is_direct = peer.device.uuid in gpu.device.peers and gpu.device.uuid in peer.device.peers
        limit = peer_limit(gpu.device, peer.device) if is_direct else None
        name = f"to {peer.device.name}"
        bench.facts[name] = "direct" if is_direct else "through the host"
        if by_kernel and not is_direct:
            return []
        its_words = Words(peer)
        there, back = (End.allocate("device", its_words, size_bytes) for _ in range(2))
        routes = [
            Route(source, target, size_bytes, bench.key(name, source.name), gpu if by_kernel else None)
            for source, target in ((sent, there), (back, received))
        ]
        found = [
            _trial(
                name,
                routes[:ways],
                size_bytes,
                partial(_at_once, routes[:ways], size_bytes, bench, metric),
                {metric: limit and ways * limit},
                is_direct,
                peer=peer.device.name,
            )
            for ways, metric in ((1, "bandwidth"), (2, "both_ways"))
        ]
        if chase:
            latency = chase.trial(there.address, min(RING_BYTES, size_bytes), in_own_l2=False)
            found.append(replace(latency, variant=name, axes=found[0].axes))
        facts: dict[str, object] = {"peer_link": "NVLink" if limit else "PCIe" if is_direct else "host"}
        return [replace(one, prepare=partial(turn_to, peer, is_direct, one.prepare), facts=facts) for one in found]

    if not (found := [trial for peer in bench.other_gpus for trial in trials_with(peer)]):
        raise Skip("this GPU cannot address another GPU's memory")
    return found


def _all_cards(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    cards = bench.use_all_cards()
    gpus = [bench.gpu, *bench.other_gpus]
    size_bytes = _largest(min(BETWEEN_CARDS_BYTES, settings.max_size), *gpus, host_buffers=len(gpus))
    limits = [link_limit(gpu.device, settings) or 0 for gpu in gpus]
    copies = max(1, min(MOST_COPIES, PEER_SAMPLE_BYTES // size_bytes))  # the GPUs do not start at the same instant

    def route(direction: str, gpu: Gpu) -> Route:
        os.sched_setaffinity(0, bench.allowed_cpus)
        host.bind_near(gpu.device)
        return _host_route(direction, cell, bench, Words(gpu), size_bytes)

    def trial(direction: str, metric: str) -> Trial:
        routes = [route(direction, gpu) for gpu in gpus]
        works = [(gpu, [route.moving(size_bytes)] * copies) for gpu, route in zip(gpus, routes, strict=True)]

        def run() -> list[Sample]:
            return [bandwidth(len(gpus) * copies * size_bytes, across_cards(works), metric)]

        return _trial(
            f"{cards} cards", routes, size_bytes, run, {metric: sum(limits) if all(limits) else None}, cards=cards
        )

    return [trial("h2d", "to_device"), trial("d2h", "to_host")]


def trials(cell: Cell, settings: Transfer, bench: Bench) -> list[Trial]:
    tests = {
        "h2d": _one_way,
        "d2h": _one_way,
        "both": _both,
        "latency": _latency,
        "peer": _peer,
        "all_cards": _all_cards,
    }
    return tests[cell.test](cell, settings, bench)


def kernels(cell: Cell, settings: Transfer, bench: Bench) -> list[Module]:
    return [WORDS, *([COPIES, CHASE] if cell.mode == "kernel" else [])]
