"""Whether this machine has a GPU, and which CuPy build fits it.

This file uses the standard library alone: the Makefile runs it before anything is installed, and it prints the extra.
"""

import ctypes
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
DEV = Path("/dev")
NVIDIA, AMD = "0x10de", "0x1002"
OLDEST_FOR_CUDA_13 = (7, 5)
COMPUTE_CAPABILITY = COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE = 34, 100


def _cuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _on_pci_bus(vendor: str, classes: tuple[str, ...]) -> bool:
    return any(
        (slot / "vendor").read_text().strip() == vendor and (slot / "class").read_text().startswith(classes)
        for slot in PCI_DEVICES.glob("*")
    )


def vendor() -> str | None:
    """ "nvidia" or "amd" if such a GPU is in the machine, usable or not."""
    if any(DEV.glob("nvidia[0-9]*")) or _on_pci_bus(NVIDIA, ("0x03",)):
        return "nvidia"
    # WSL and Jetson show neither of those. A driver without a GPU is what login nodes have.
    if (cuda := _cuda()) and cuda.cuInit(0) not in (CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE):
        return "nvidia"
    if (DEV / "kfd").exists() or _on_pci_bus(AMD, ("0x0380", "0x12")):
        return "amd"
    return None


def driver_cuda_version() -> int | None:
    """The newest CUDA that the driver runs, as 1000 × major + 10 × minor."""
    version = ctypes.c_int()
    cuda = _cuda()
    return version.value if cuda and cuda.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def _oldest_card(cuda: ctypes.CDLL) -> tuple[int, int]:
    cards, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(cards))
    capabilities = []
    for index in range(cards.value):
        cuda.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, index)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, index)
        capabilities.append((major.value, minor.value))
    return min(capabilities, default=OLDEST_FOR_CUDA_13)


def fitting_extra() -> str | None:
    """The extra that brings the right CuPy; None without a GPU or a driver."""
    found, cuda = vendor(), _cuda()
    if found == "amd":
        return "rocm"
    if not found or not cuda:
        return None
    new_enough = (driver_cuda_version() or 0) >= 13000 and _oldest_card(cuda) >= OLDEST_FOR_CUDA_13
    return "cuda13" if new_enough else "cuda12"


if __name__ == "__main__":
    print(fitting_extra() or "")  # noqa: T201
