"""What an error of the driver, the runtime or NVML says about its cause."""

import re

# These are matched against `folded` text.
OF_THE_SOFTWARE = "insufficientdriver|newerdriver|ptx|nobinary|kernelimage|invalidimage|jitcompiler|stublibrary|compat"
OF_A_BUSY_CARD = "unavailable|alreadyinuse|outofmemory|cannot allocate|memoryallocation"
OF_THE_HARDWARE = (
    "(cuda|hip)error(ecc|nvlink|contained|illegal|misaligned|invalidpc|hardwarestack|launchfail|launchtimeout|unknown)"
    "|nvmlerror(gpuislost|resetrequired|irqissue|insufficientpower|timeout)"
)


def folded(message: str) -> str:
    """The driver writes CUDA_ERROR_NO_DEVICE where the runtime writes cudaErrorNoDevice."""
    return message.lower().replace("_", "")


def is_of_hardware(message: str) -> bool:
    """An illegal address counts: gpuchar's kernels make none on a healthy GPU."""
    return bool(re.search(OF_THE_HARDWARE, folded(message)))


def is_of_a_busy_card(message: str) -> bool:
    return bool(re.search(OF_A_BUSY_CARD, folded(message)))


def is_uncorrectable(message: str) -> bool:
    """Of memory. CUDA names a contained error apart, which the GPU survives."""
    return bool(re.search("(cuda|hip)erroreccu|hiperroreccnotcorrectable|uncorrectable ecc", folded(message)))
