"""Which driver a card needs, by its PCI device ID. NVIDIA assigns the IDs in order of architecture."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.errors import InputError

OPEN, PROPRIETARY = "open", "proprietary"
# NVIDIA's own default has been the open modules since this branch.
_OPEN_BY_DEFAULT = 560
_OLDEST_BRANCH = 535


@dataclass(frozen=True)
class Generation:
    name: str
    ids: range
    flavours: tuple[str, ...]
    first_branch: int = _OLDEST_BRANCH
    last_branch: int | None = None


# The first matching range is used, so exceptions come before the wider ranges.
GENERATIONS = (
    Generation("Kepler or older", range(0x1340), ()),
    Generation("Maxwell, Pascal or Volta", range(0x1340, 0x1E00), (PROPRIETARY,), last_branch=580),
    Generation("H200", range(0x2335, 0x233C, 6), (OPEN, PROPRIETARY), 550),
    Generation("Grace Hopper", range(0x2340, 0x2380), (OPEN,)),
    Generation("Turing, Ampere, Hopper or Ada", range(0x1E00, 0x2900), (OPEN, PROPRIETARY)),
    Generation("GB10", range(0x2E00, 0x2F00), (OPEN,), 580),
    Generation("Blackwell", range(0x2900, 0x3000), (OPEN,), 570),
    Generation("Blackwell Ultra", range(0x3100, 0x3200), (OPEN,), 580),
)
_UNKNOWN = Generation("newer than gpuwright", range(0x10000), (OPEN,), 580)
# The B200 and B300 of HGX boards, whose NVSwitches do not show on the PCI bus.
HIDDEN_SWITCHES = {0x2901, 0x3182}


def generation(device: int) -> Generation:
    return next((one for one in GENERATIONS if device in one.ids), _UNKNOWN)


def _title(device: int) -> str:
    return f"10de:{device:04x} ({generation(device).name})"


def check_branch(devices: Sequence[int], branch: int, chosen: bool) -> None:
    """Raise InputError unless this driver branch supports every card.

    ``chosen`` means that the operator named the branch. Cards that gpuwright does not know are then allowed.
    """
    for device in devices:
        own = generation(device)
        if not own.flavours:
            raise InputError(f"its card {_title(device)} has no maintained driver.")
        if own is _UNKNOWN and not chosen:
            raise InputError(f"its card {_title(device)} needs a branch named in gpuwright_driver_version.")
        if not own.first_branch <= branch <= (own.last_branch or branch):
            span = f"to {own.last_branch}" if own.last_branch else "or later"
            raise InputError(
                f"its card {_title(device)} needs a driver of branch {own.first_branch} {span}, and "
                f"{'gpuwright_driver_version names' if chosen else 'the default for its OS is'} {branch}."
            )


def flavour(devices: Sequence[int], branch: int, wanted: str | None, present: str | None) -> str:
    """Return the kind of kernel module that supports all these cards. Keep the current kind if possible."""
    usual = (OPEN, PROPRIETARY) if branch >= _OPEN_BY_DEFAULT else (PROPRIETARY, OPEN)
    for kind in [wanted] if wanted else [*filter(None, [present]), *usual]:
        if all(kind in generation(device).flavours for device in devices):
            return kind
    needs = sorted({f"{_title(one)} takes {' or '.join(generation(one).flavours)}" for one in devices})
    lead = f"gpuwright_driver_modules is {wanted}" if wanted else "no one kernel module drives all its cards"
    raise InputError(f"{lead}: {'; '.join(needs)}.")
