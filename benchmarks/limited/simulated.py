"""A rig on the lab's simulated driver."""

import subprocess
from pathlib import Path

from gpuwright.lab.nvidia import cards, cuda
from gpuwright.lab.spec import HostSpec

# What the device plugin offers of the lab's T4.
CARD_MIB = 14 * 1024


def install_driver(folder: Path) -> None:
    """Write the driver's libraries into a folder."""
    (folder / cuda.NAME).write_bytes(cuda.library())
    (folder / cuda.NVML).write_bytes(cuda.nvml())


def make_host(root: Path, driver: Path) -> tuple[dict[str, int], dict[str, str]]:
    """Make a host with two cards. Return the cards and the variables, as a Rig takes them."""
    cards.write_cards(root, HostSpec.parse("gpu1:worker:2"))
    (root / "dev").mkdir()
    for name in ("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1"):
        (root / "dev" / name).touch()
    uuids = [row.split("\t")[1] for row in (root / cards.STATE / "cards").read_text().splitlines()]
    return dict.fromkeys(uuids, CARD_MIB), {
        "LD_LIBRARY_PATH": str(driver),
        "NVIDIA_SIMULATED_ROOT": str(root),
    }


def build_load(driver: Path, target: Path, *flags: str) -> Path:
    """Compile load.c, linked to the driver."""
    source = Path(__file__).with_name("load.c")
    subprocess.run(
        ["gcc", "-O2", "-Wall", "-Werror", *flags, "-o", target, source, driver / cuda.NAME], check=True
    )
    return target
