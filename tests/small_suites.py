"""The suites hierarchy, transfer, compute and integrity, made small enough for the emulator."""

from gpuchar.units import KIB, MIB

SMALL = {
    "hierarchy": {"max_size": "64k", "array_size": "256k", "density": 1},
    "transfer": {"max_size": "64k"},
    "compute": {"matrix_size": 64, "soak": 0.05},
    "integrity": {"rounds": 1},
}


def shorten(monkeypatch, device):
    """The emulator is slow, and on a real GPU other tests run beside this one."""
    from gpuchar.gpu.screens import screen, tensor
    from gpuchar.suite import sustained
    from gpuchar.suites.compute import fma, roofline, shapes, soak
    from gpuchar.suites.hierarchy import on_gpu, sm_map
    from gpuchar.suites.integrity import measure

    monkeypatch.setattr(on_gpu, "STEPS", 24)
    monkeypatch.setattr(on_gpu, "ATOMIC_STEPS", {"global": 16, "shared": 32})
    monkeypatch.setattr(fma, "PAIRS", 33)
    monkeypatch.setattr(roofline, "ARRAY_BYTES", 32 * KIB)
    monkeypatch.setattr(soak, "PRODUCTS", 2)
    for module in (soak, measure):
        monkeypatch.setattr(module, "MEMORY_SHARE", min(0.25, MIB / device.free_bytes))
    monkeypatch.setattr(sm_map, "PAIRS", 33)
    monkeypatch.setattr(measure, "ROUND_S", 0.001)
    monkeypatch.setattr(shapes, "SHAPE_ROUNDS", ((None, 0), (3, 0.001)))
    monkeypatch.setattr(shapes, "ALGORITHM_ROUNDS", ((None, 0),))
    for name, seconds in {
        "IDLE_S": 0,
        "BURST_S": 0.002,
        "SETTLE_S": 0.004,
        "WINDOW_S": 0.004,
        "PROBE_S": 0.001,
    }.items():
        monkeypatch.setattr(sustained, name, seconds)
    if device.model == "Emulated GPU":
        monkeypatch.setattr(screen, "TRACED_VALUES", 32)
        for name, passes in {"PEAK_PASSES": 1, "SCREEN_PASSES": 1, "EXACT_PASSES": 2}.items():
            monkeypatch.setattr(tensor, name, passes)
