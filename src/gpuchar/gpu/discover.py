"""Finding the devices that a config names, or saying why that cannot be done."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from typing import Any

from gpuchar.errors import GpucharError
from gpuchar.gpu import host, presence
from gpuchar.gpu.faults import OF_A_BUSY_CARD, OF_THE_SOFTWARE, folded
from gpuchar.gpu.host_link import plain_address
from gpuchar.gpu.listing import VISIBILITY_VARIABLES, Listing, showing_only
from gpuchar.paths import python_environment
from gpuchar.store.manifest import Device

PROBE_TIMEOUT_S, KILL_WAIT_S = 180, 1
MOST_AT_ONCE = 16
NO_ANSWER, KILLED = "the GPU driver did not answer", "the process that tested it was ended by the signal"
OLDEST_CUDA = 12000
EXTRAS = {  # as in pyproject.toml
    "cuda12": ["cupy-cuda12x>=14.2,<15", "cuda-toolkit[cublas,cudart,nvrtc]==12.*", "nvidia-nccl-cu12>=2.27.7,<3"],
    "cuda13": [
        "cupy-cuda13x>=14.2,<15",
        "cuda-toolkit[cublas,cudart,nvrtc]==13.*",
        "nvidia-nccl-cu13>=2.27.7,<3",
        "cupti-python==13.0.*; python_version < '3.14'",
    ],
    "rocm": ["cupy-rocm-7-0>=14.2,<15"],
}
ADVICE = {
    "systemnotready": "The NVLink fabric is not ready: start nvidia-fabricmanager, of the same version as the driver",
    "drivermismatch": "The driver's library and its kernel module differ in version: reload the module, or reboot",
    OF_A_BUSY_CARD: "Another program is using the GPU: find it with nvidia-smi or amd-smi",
    f"(cuda|hip|nvml)error|{NO_ANSWER.lower()}|{KILLED}": "The GPU or its driver is at fault: look for Xid or amdgpu"
    " messages in the kernel's log (dmesg), then reset the GPU or reboot",
}


def _install_command(extra: str) -> str:
    """Names the extra's own packages, so that it works however gpuchar was installed."""
    pip = [sys.executable, "-m", "pip"]
    install = shlex.join([*pip, "install", *EXTRAS[extra]])
    installed = {name for dist in metadata.distributions() if (name := dist.name or "").startswith("cupy")}
    others = sorted(installed - {EXTRAS[extra][0].partition(">")[0]})
    return f"{shlex.join([*pip, 'uninstall', '-y', *others])} && {install}" if others else install


def _advice(message: str) -> str:
    extra = presence.fitting_extra()
    if extra is None:
        return "Install the NVIDIA driver (525 or newer), or pass the GPU into this container"
    if extra != "rocm" and (presence.driver_cuda_version() or 0) < OLDEST_CUDA:
        return "The driver is older than CUDA 12: install version 525 or newer"
    if "NoDevice" in message or "NO_DEVICE" in message:
        hiding = [f"{name}={os.environ[name]!r}" for name in VISIBILITY_VARIABLES if name in os.environ]
        needs = ", which needs access to /dev/kfd and /dev/dri (the group render)" if extra == "rocm" else ""
        allowed = f"Check that this user or job may use the GPU{needs}"
        return f"Unset {hiding[0]}, which hides it" if hiding else allowed
    words = folded(message)
    for pattern, advice in ADVICE.items():
        if re.search(pattern, words) and not re.search(OF_THE_SOFTWARE, words):
            return advice
    rocm = ". It needs ROCm 7, with hipBLAS on the loader's path and hipcc on the PATH" if extra == "rocm" else ""
    return f"Install the CuPy build that matches the driver, with its libraries: {_install_command(extra)}{rocm}"


def _unusable(vendor: str, cause: str, subject: str = "") -> GpucharError:
    subject = subject or f"this machine has an {vendor.upper()} GPU, but it"
    return GpucharError(
        f"{subject} cannot be used ({cause}). {_advice(cause)}."
        " To measure the host's memory instead, ask for the device cpu (--config devices=cpu)"
    )


class _Child:
    """A module run as a process, whose last line is its answer. One that hangs in the driver may survive SIGKILL, so
    nothing waits for its end after that."""

    def __init__(self, module: str, arguments: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"gpuchar.gpu.{module}", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **python_environment(), **(variables or {})},
        )

    def answer(self, question: str = "") -> dict[str, Any]:
        """With the key "failure" if it has none."""
        try:
            output, errors = self._process.communicate(question, PROBE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.end()
            return {"failure": f"{NO_ANSWER} in {PROBE_TIMEOUT_S} s"}
        with suppress(ValueError, IndexError):
            return dict(json.loads(output.splitlines()[-1]))
        status = self._process.returncode
        ending = f"{KILLED} {signal.strsignal(-status)}" if status < 0 else f"exit code {status}"
        return {"failure": f"{ending}: {' '.join(errors.split())[-300:]}".rstrip(": ")}

    def end(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=KILL_WAIT_S)


def _list(vendor: str) -> Listing:
    found = _Child("listing", [vendor]).answer()
    if not found.get("devices"):
        raise _unusable(vendor, found.get("failure", "NoDevice: none is visible"))
    return Listing.model_validate(found)


def _find(
    wanted: Sequence[str], libraries: Sequence[str], only_list: bool, most: int | None = None
) -> tuple[list[Device], Listing]:
    """Each chosen GPU is tried in a process of its own, side by side. The first loads CuPy during the listing."""
    if set(wanted) == {"cpu"} or not (vendor := presence.vendor()):
        return select(wanted, [])[:most], Listing(devices=[])
    early = None if only_list else _Child("probe", libraries)
    try:
        listing = _list(vendor)
        chosen = select(wanted, listing.devices)[:most]
        if only_list:
            return chosen, listing
        variables = showing_only(listing.devices) if any(gpu.error for gpu in listing.devices) else {}

        def tried(device: Device) -> Device:
            if device.backend == "cpu" or device.error:
                return device
            child = early if early and device is chosen[0] and not variables else _Child("probe", libraries, variables)
            found = child.answer(device.model_dump_json())
            return device.model_copy(update={"error": found["failure"]}) if "failure" in found else Device(**found)

        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            devices = list(pool.map(tried, chosen))
    finally:
        if early:
            early.end()
    if (gpus := [device for device in devices if device.backend != "cpu"]) and all(gpu.error for gpu in gpus):
        raise _unusable(vendor, str(gpus[0].error), gpus[0].label if len(gpus) < len(listing.devices) else "")
    return devices, listing


def find_gpus(libraries: Sequence[str] = (), *, only_list: bool = False) -> list[Device]:
    """Every visible GPU. One that is present but unusable is an error, never a shorter list. With `only_list`, no GPU
    is tried, and little but its identity is known."""
    gpus = [device for device in _find(["auto"], libraries, only_list)[0] if device.backend != "cpu"]
    for gpu in () if only_list else gpus:
        if gpu.error:
            raise GpucharError(f"{gpu.label} cannot be used ({gpu.error}). {_advice(gpu.error)}")
    return gpus


def _matches(device: Device, word: str) -> bool:
    if ":" in word:
        return plain_address(str(device.pci_address)) == plain_address(word)
    if word.startswith(("gpu-", "mig-")):
        return device.uuid.lower()[4:].startswith(word[4:])
    return device.name == f"gpu{int(word.removeprefix('gpu'))}"


def select(wanted: Sequence[str], gpus: Sequence[Device]) -> list[Device]:
    chosen: list[Device] = []
    for word in wanted:
        if word in ("auto", "cpu"):
            chosen += gpus if word == "auto" and gpus else [host.cpu_device()]
            continue
        matches = [gpu for gpu in gpus if _matches(gpu, word)]
        if len(matches) != 1:
            listing = ", ".join(f"{gpu.name} ({gpu.model}, {gpu.uuid})" for gpu in gpus) or "no GPU, only cpu"
            problem = "matches several devices" if matches else "is not a device here"
            raise GpucharError(f'devices: "{word}" {problem}; this machine has {listing}')
        chosen += matches
    return list({device.uuid: device for device in chosen}.values())


def discover(
    wanted: Sequence[str], *, only_list: bool = False, only_first: bool = False
) -> tuple[list[Device], dict[str, int | None]]:
    """The wanted devices, and the manifest's counts of the host's GPUs. No other GPU is tried. One that cannot be used
    has its `error`; if that is every wanted GPU, it is raised."""
    devices, listing = _find(wanted, (), only_list, 1 if only_first else None)
    return devices, {"visible_gpus": len(listing.devices), **listing.model_dump(exclude={"devices"})}
