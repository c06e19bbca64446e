"""Which of our cells each of nvbandwidth's tests stands beside."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from gpuchar.importers.nvbandwidth import UNNAMED, Matrix, Output, Test, json_outputs, text_outputs
from gpuchar.importers.results import Card, Result
from gpuchar.importers.text import Line, Unreadable
from gpuchar.store.cells import WHOLE_HOST, Sample

VARIANT = "nvbandwidth"  # where ours is a size, which its output does not give
MODES = {"ce": "engine", "sm": "kernel"}


@dataclass(frozen=True)
class Target:
    point: str
    metric: str = "bandwidth"
    factor: int = 1


TARGETS = {
    "host_device_latency_sm": Target("transfer/latency/kernel/pinned", "latency"),
    "device_to_device_latency_sm": Target("transfer/peer/kernel/all", "latency"),
    "device_local_copy": Target("memory/copy/seq/int4", factor=2),  # it counts a copied byte once
} | {
    f"{test}_{suffix}": Target(f"transfer/{ours}/{mode}/{memory}", metric)
    for suffix, mode in MODES.items()
    for test, ours, memory, metric in (
        ("host_to_device_memcpy", "h2d", "pinned", "bandwidth"),
        ("device_to_host_memcpy", "d2h", "pinned", "bandwidth"),
        ("host_to_device_bidirectional_memcpy", "both", "pinned", "to_device"),  # one direction, while the other runs
        ("device_to_host_bidirectional_memcpy", "both", "pinned", "to_host"),
        # In a write the row's GPU sends to the column's, though the title's arrow points the other way.
        ("device_to_device_memcpy_write", "peer", "all", "bandwidth"),
        ("device_to_device_bidirectional_memcpy_write", "peer", "all", "both_ways"),
    )
}
TOTALS = {"all_to_host_memcpy_ce": "to_host", "host_to_all_memcpy_ce": "to_device"}


def _own_cell(test: Test) -> Target:
    point = f"transfer/{test.name}/{MODES.get(test.name.rpartition('_')[2], 'all')}/all"
    return Target(point, "latency" if "latency" in test.name else "bandwidth")


def _version(output: Output) -> tuple[int, int] | None:
    found = re.match(r"(\d+)\.(\d+)", output.version)
    return (int(found[1]), int(found[2])) if found else None


def _placed(test: Test, version: tuple[int, int] | None) -> Iterator[tuple[Target, Matrix]]:
    own = _own_cell(test)
    target, matrix = TARGETS.get(test.name, own), test.matrices[-1]
    if len(test.matrices) == 3:  # each direction, and their total
        yield replace(own, metric="first_way"), test.matrices[0]
        yield replace(own, metric="second_way"), test.matrices[1]
        yield replace(target, metric="both_ways"), matrix
    elif test.name == "device_to_device_latency_sm" and version and version < (0, 8):
        yield own, matrix  # its changelog says that this was the host's latency
    elif not test.name.startswith("device_to_device_bidirectional"):
        yield target, matrix
    elif test.name.endswith("_sm") and version in (None, (0, 5)):  # in 0.5 alone, this one matrix is the total
        yield (replace(target, metric="both_ways") if version else own), matrix
    else:
        pairs = [zip(row, column, strict=True) for row, column in zip(matrix, zip(*matrix, strict=True), strict=True)]
        yield replace(own, metric="first_way"), matrix
        yield replace(target, metric="both_ways"), [[a + b if a and b else None for a, b in row] for row in pairs]


def _check_shape(test: Test, cards: int, version: tuple[int, int] | None) -> None:
    has_three = test.name.startswith("device_to_device_bidirectional") and version and version >= (0, 6)
    rows = cards if test.name.startswith("device_to_device") else 1
    sizes = {(len(matrix), len(row)) for matrix in test.matrices for row in matrix or [[]]}
    allowed = {(rows, cards)} if test.name in TARGETS | TOTALS else {(rows, cards), (cards, cards)}
    if sizes - allowed or len(test.matrices) not in ((3,) if has_three else (1, 3)):
        problem = f"{test.name} does not have whole matrices of {rows} × {cards} figures"
        raise Unreadable(test.line, f"{problem}; is the file cut short?")


def _figures(test: Test, output: Output, cards: int) -> Iterator[tuple[int, str, str, Sample]]:
    """Each with its GPU's index, its cell and its variant."""
    _check_shape(test, cards, _version(output))
    for target, matrix in _placed(test, _version(output)):
        unit, scale = ("s", 1e-9) if target.metric == "latency" else ("B/s", 1e9)
        for row, column in product(range(len(matrix)), range(cards)):
            if value := matrix[row][column]:
                sample = Sample(target.metric, value * scale * target.factor, unit)
                if len(matrix) == 1:
                    yield column, target.point, VARIANT, sample
                else:
                    way = "from" if "_read_" in test.name else "to"
                    yield row, target.point, f"{way} gpu{column}", sample
    # Each GPU was timed while all the others copied, and our cell holds the total, as the first GPU's.
    if test.name in TOTALS and len(rates := [rate for rate in test.matrices[0][0] if rate]) == cards > 1:
        yield (
            0,
            "transfer/all_cards/engine/pinned",
            f"{cards} cards",
            Sample(TOTALS[test.name], sum(rates) * 1e9, "B/s"),
        )


def _described(result: Result) -> Result:
    suite, test, *_ = result.point.split("/")
    if suite != "transfer":
        return result
    first, _, second = result.variant.partition(" ")
    axes: dict[str, object] = {"cards": int(first)} if second == "cards" else {"peer": second} if second else {}
    use = "all cards" if test in ("peer", "all_cards") else "host"
    return replace(result, paced_by="link", axes=axes, facts={"exclusive_use": use, **result.facts})


def _results(output: Output) -> Iterator[Result]:
    widths = [len(row) for test in output.tests for matrix in test.matrices for row in matrix]
    count = len(output.cards) or max(widths, default=1)
    identity = output.identity | {"backend": "cuda"}
    cards = [Card(f"gpu{index}", identity | output.cards.get(index, {})) for index in range(count)]
    tool, settings = f"nvbandwidth {output.version}".strip(), {"version": output.version} if output.version else {}
    figures: dict[tuple[int, str, str], list[Sample]] = {}
    first_line = output.tests[0].line.number if output.tests else 0
    for test in output.tests:
        if test.matrices and not test.error:
            for index, point, variant, sample in _figures(test, output, count):
                figures.setdefault((index, point, variant), []).append(sample)
        for card in cards:
            result = Result(tool, card, TARGETS.get(test.name, _own_cell(test)).point, VARIANT, line=first_line)
            if test.error:
                what = "found wrong data" if test.is_wrong_data else "failed"
                which = " (it does not say on which GPU)" * (count > 1)
                facts = {"suspects": WHOLE_HOST} if test.is_wrong_data and count > 1 else {}
                reason = f"nvbandwidth {what} in {test.name}{which}: {test.error}"
                yield replace(result, facts=facts).failed(reason, test.is_wrong_data)
            elif test.has_endless_rate:
                yield result.without(f"a copy in {test.name}")
            elif not test.matrices:
                why = "waived" if test.waived else "does not have the test"
                yield result.skipped(f"nvbandwidth {why} {test.name}")
    for (index, point, variant), samples in figures.items():
        if point.startswith("transfer/both/"):
            ways = ([s.value for s in samples if s.metric == metric] for metric in ("to_device", "to_host"))
            samples = [*(Sample("bandwidth", sum(pair), "B/s") for pair in zip(*ways, strict=False)), *samples]
        yield Result(tool, cards[index], point, variant, samples, settings, line=first_line)


def read(lines: Sequence[Line]) -> Iterator[Result]:
    of_json, of_text = list(json_outputs(lines)), text_outputs(lines)
    if of_json and [test.name for test in of_text[0].tests] == [UNNAMED]:  # the JSON names its GPUs
        (report,) = of_text.pop(0).tests
        if stopped := next((test for output in of_json for test in output.tests if test.is_wrong_data), None):
            stopped.error = report.error
        else:
            of_json[0].tests.append(report)
    for output in (*of_json, *of_text):
        yield from map(_described, _results(output))
