"""gpuchar beside its peers on the first GPU, in interleaved pairs, as Markdown tables.

A ratio is gpuchar's figure over the peer's, and the median of all pairs, each of which is printed. For rates, above 1
is ahead; for times, below 1. Peers that are not named are left out. runtime_calls.cu is compiled with nvcc.
Give BabelStream's grid-stride and block-stride builds both, because either may be the faster.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peer_matches

from gpuchar.gpu import host
from gpuchar.gpu.discover import find_gpus
from gpuchar.store.locks import alone_on
from gpuchar.store.manifest import Device
from gpuchar.suite.bench import Bench

PEER_OF = {
    "o2_in_order": "o2",
    "o2_scattered": "o2",
    "babelstream": "babelstream",
    "nvbandwidth": "nvbandwidth",
    **dict.fromkeys(("launch", "graph", "storm"), "runtime_calls"),
}
SCALES = {"B/s": ("GB/s", 1e-9), "s": ("µs", 1e6)}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def play(name: str, device: Device, program: object, pairs: int) -> None:
    start = time.monotonic()
    host.bind_near(device)  # the peers inherit it
    match = getattr(peer_matches, name)(Bench(device, seed=1), program)
    rounds = [(match.ours(), match.theirs()) for _ in range(pairs)]
    unit, scale = SCALES[match.unit]
    print(f"\n| {name} | gpuchar, {unit} | of peak | peer, {unit} | of peak | ratio | each pair |\n{'|---' * 7}|")
    for row in rounds[0][0]:
        cells, limit = [row], match.limits.get(row)
        for side in zip(*rounds, strict=True):
            figure = statistics.median(figures[row] for figures in side)
            cells += [_number(figure * scale), f"{figure / limit:.1%}" if limit else ""]
        ratios = [ours[row] / theirs[row] for ours, theirs in rounds]
        cells += [f"{statistics.median(ratios):.3f}", " ".join(f"{ratio:.3f}" for ratio in ratios)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--o2", metavar="PROGRAM", help="O2's gpu-memory-benchmark")
    parser.add_argument("--babelstream", metavar="PROGRAM", nargs="+", help="one or several builds of BabelStream")
    parser.add_argument("--nvbandwidth", metavar="PROGRAM")
    parser.add_argument("--runtime-calls", metavar="PROGRAM", help="runtime_calls.cu, already compiled")
    parser.add_argument("--only", nargs="+", choices=PEER_OF, default=list(PEER_OF))
    parser.add_argument("--pairs", type=int, choices=range(1, 100), metavar="N", default=5)
    options = parser.parse_args()
    if not (devices := find_gpus()):
        parser.error("this machine has no GPU")
    device, failed = devices[0], False
    print(f"{device.model}, driver {device.driver}", flush=True)
    with tempfile.TemporaryDirectory() as folder, alone_on([device.uuid], whole_host=True):
        if not options.runtime_calls and any(PEER_OF[name] == "runtime_calls" for name in options.only):
            options.runtime_calls, source = f"{folder}/runtime_calls", Path(__file__).with_name("runtime_calls.cu")
            flags = "-O3", "-std=c++17", f"-arch={device.architecture}"
            subprocess.run(["nvcc", *flags, source, "-o", options.runtime_calls], check=True)
        for name in options.only:
            if program := getattr(options, PEER_OF[name]):  # in a process of its own, which gives the memory back
                process = multiprocessing.Process(target=play, args=(name, device, program, options.pairs))
                process.start()
                process.join()
                failed |= bool(process.exitcode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
