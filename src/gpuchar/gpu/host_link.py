"""The link between a GPU and its host: its kind, its theoretical peak, and what lies on the way."""

from itertools import takewhile
from pathlib import Path

from gpuchar.gpu import host
from gpuchar.gpu.models import model_named
from gpuchar.store.manifest import Device, PcieLink

# Bits a second on one lane, after the line code (8b/10b, then 128b/130b, then flits of 242 in 256), before packets.
LANE_BITS = {1: 2e9, 2: 4e9, 3: 8e9 * 128 / 130, 4: 16e9 * 128 / 130, 5: 32e9 * 128 / 130, 6: 64e9 * 242 / 256}
LANE_GT_S = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
GENERATIONS = {rate: generation for generation, rate in LANE_GT_S.items()}
PCIE_READINGS = ("pcie_generation", "pcie_width")
NARROW_SLOT = 8  # lanes, which many servers give to a GPU that has 16
EXTENDED_CAPABILITIES, ACS = 0x100, 0x000D  # where their list starts in a PCI device's configuration, and one's id
ACS_CONTROL, ACS_REDIRECTS = 6, 0x0D  # the register's offset; source validation, and both kinds of redirection


def plain_address(pci_address: str) -> str:
    """Tools differ in the letters' case, and in how they pad the domain."""
    return pci_address.lower().lstrip("0:")


def has_c2c(device: Device) -> bool:
    """Such a GPU also reports a PCIe x1 link, which carries no data."""
    return bool(device.c2c_bandwidth) or model_named(device.model).host_link == "c2c"


def _link_of(folder: Path, which: str) -> tuple[int, int]:
    """The "max" or "current" generation and width of a PCI device. The kernel writes a speed as "16.0 GT/s PCIe"."""
    speed, width = ((folder / f"{which}_link_{name}").read_text().split()[0] for name in ("speed", "width"))
    return GENERATIONS[float(speed)], int(width)


def read_pcie_path(pci_address: str) -> tuple[PcieLink, ...]:
    """A switch is two devices in sysfs, with no real link between them. So from the GPU up, each pair is one link."""
    own = (host.PCI_DEVICES / pci_address).resolve()
    ends = list(takewhile(lambda folder: (folder / "max_link_width").exists(), (own, *own.parents)))
    return tuple(
        PcieLink(lower.name, *map(min, _link_of(lower, "max"), _link_of(upper, "max")))
        for lower, upper in zip(ends[::2], ends[1::2], strict=False)
    )


def real_path(device: Device) -> tuple[PcieLink, ...]:
    """A virtual machine's bridges are made up, and so are their speeds."""
    return device.pcie_path if device.in_virtual_machine is False else ()


def bridges(device: Device) -> dict[str, PcieLink]:
    """The links above the GPU's own, by how the names of their readings end: pcie_width_1 is the nearest one's."""
    return {f"_{place}": link for place, link in enumerate(real_path(device)) if place}


def read_bridges(device: Device) -> dict[str, int]:
    return {
        name + suffix: value
        for suffix, link in bridges(device).items()
        for name, value in zip(PCIE_READINGS, _link_of(host.PCI_DEVICES / link.address, "current"), strict=True)
    }


def own_link(device: Device, widest_seen: int = 0) -> PcieLink:
    """What the GPU and its slot support together; 0 is unknown. The driver gives the GPU's width, whatever the slot's
    is. Where the slot is hidden, a link that has never had more than 8 lanes is taken to be in a slot with 8."""
    generation, width = device.pcie_generation or 0, device.pcie_width or 0
    if path := real_path(device):
        generation, width = min(generation, path[0].generation), min(width, path[0].width)
    elif device.in_virtual_machine is not False and max(widest_seen, device.pcie_width_at_start or 0) == NARROW_SLOT:
        width = min(width, NARROW_SLOT)
    return PcieLink(device.pci_address or "", generation, width)


def pcie_bandwidth(link: PcieLink) -> float:
    """Each way, in B/s; 0 if unknown."""
    return LANE_BITS.get(link.generation, 0) * link.width / 8


def host_link_bandwidth(device: Device) -> float | None:
    """Each way, in B/s. Over PCIe, that of the slowest link on the way to the CPU."""
    if has_c2c(device):
        return device.c2c_bandwidth or 1e9 * (model_named(device.model).host_link_gb_s or 0) or None
    if device.shares_host_memory:
        return None
    return min(map(pcie_bandwidth, (own_link(device), *bridges(device).values()))) or None


def iommu_mode(pci_address: str) -> str | None:
    """The kernel's word for the GPU's IOMMU domain, or "off". DMA and DMA-FQ translate, and identity does not."""
    folder = host.PCI_DEVICES / pci_address
    try:
        return (folder / "iommu_group" / "type").read_text().strip()
    except OSError:
        return "off" if folder.exists() and not (folder / "iommu_group").exists() else None


def _redirects(bridge: Path) -> bool | None:
    space = (bridge / "config").read_bytes()
    if len(space) < EXTENDED_CAPABILITIES:  # the kernel gives more than 64 bytes only to root
        return None
    offset, seen = EXTENDED_CAPABILITIES, set()
    while EXTENDED_CAPABILITIES <= offset < len(space) - ACS_CONTROL and offset not in seen:
        seen.add(offset)
        header = int.from_bytes(space[offset : offset + 4], "little")
        if header & 0xFFFF == ACS:
            return bool(space[offset + ACS_CONTROL] & ACS_REDIRECTS)
        offset = header >> 20
    return False


def acs_enabled(pci_address: str) -> bool | None:
    """Whether a bridge above the GPU sends traffic between peers up to the CPU (Access Control Services)."""
    above = (host.PCI_DEVICES / pci_address).resolve().parents
    try:
        found = [_redirects(bridge) for bridge in above if (bridge / "config").is_file()]
    except OSError:
        return None
    return True if any(found) else None if None in found or not found else False
