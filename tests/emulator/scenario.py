"""What the emulated machine is like."""

import json
import os

DEFAULTS = {
    "gpus": 1,
    "memory_bytes": 2**20,
    "rocm": None,  # the architecture of an AMD GPU
    "major": 9,  # of an NVIDIA GPU's compute capability
    "nvrtc": [13, 0],
    "warp_size": 32,
    "hypervisor": False,  # what the processor says: null on ARM
    "uptime_s": 86400,
    "display": False,
    "driver": "580.1",
    # By function, less "nvmlDeviceGet": a value, {"each": [successive values]}, {"error": "GPU_IS_LOST"}, "hang",
    # "wedge", or null: unsupported.
    "nvml": {},
    "faults": {},  # by cell: "hang", "crash" or "no_memory", which strike at its first allocation
    "model": "Emulated GPU",
    "nvml_of": {},  # by GPU: what differs from "nvml"
    "xids": {},  # by GPU: those that it raises in every cell
    "one_event_set": False,  # ends a process that makes a second: on a real GPU it waits for the first one's timeout
    "mig_instances": 0,  # of each GPU
    # By GPU. CUDA lists a GPU whose context "fails" or "hangs". NVML alone counts one that is "lost", and one that
    # "blocks" also keeps CUDA from starting, unless it is hidden.
    "dead": {},
}
contexts = set()  # the GPUs on which this process has one


def get(key):
    return json.loads(os.environ.get("EMULATOR", "{}")).get(key, DEFAULTS[key])


def visible_cards():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = map(str, range(get("gpus"))) if listed is None else filter(None, listed.split(","))
    cards = [int(name[4:6], 16) - 0xA0 if name.startswith("GPU-") else int(name) for name in names]
    return [card for card in cards if not is_lost(card)]


def is_lost(card):
    return get("dead").get(str(card)) in ("lost", "blocks")


def note_context(card):
    """In the file EMULATOR_CONTEXTS, for a test of which GPUs were touched."""
    contexts.add(card)
    if path := os.environ.get("EMULATOR_CONTEXTS"):
        with open(path, "a") as file:  # noqa: PTH123
            file.write(f"{card}\n")
