"""Checks the report of :mod:`gpuwright.controller.verify.cuda_trial`."""

from dataclasses import dataclass

from gpuwright.controller.verify import scripts
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.host.system import tail

# Errors that occur while nvidia-smi works, with the layer at fault and the usual cause.
_CAUSES = {
    "CUDA_ERROR_NO_DEVICE": ("cuda", "CUDA sees no card. A card in MIG mode needs an instance."),
    "CUDA_ERROR_UNKNOWN": ("cuda", "Check that the host has /dev/nvidia-uvm, and read its dmesg."),
    "CUDA_ERROR_SYSTEM_NOT_READY": ("cuda", "A machine with NVSwitch needs nvidia-fabricmanager running."),
    "CUDA_ERROR_DEVICE_UNAVAILABLE": ("cuda", "Check the card's compute mode with nvidia-smi."),
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": ("driver", "libcuda and the kernel module differ in version."),
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": ("driver", "The driver's libnvidia-ptxjitcompiler is missing."),
}


@dataclass(frozen=True)
class Card:
    """A card on which CUDA has computed."""

    name: str
    uuid: str
    capability: tuple[int, int]


def judge(code: int, log: str, granted: str | None) -> Card:
    """Return the card that CUDA used. Raise Failed unless it saw one card, and its results were correct.

    ``granted`` is the UUID of the card that it should see, if known.
    """
    report = scripts.report_in(log)
    if code != 0 or not report:
        raise Failed("cuda", f"the CUDA trial ended with status {code}:\n{tail(log, 6)}")
    call, error = report.get("call"), report.get("error")
    if call == "dlopen":
        raise Failed(
            "runtime",
            f"the container cannot use libcuda ({error}). The host needs the libcuda of driver 470 or "
            "later, and the nvidia runtime must allow the driver capability compute.",
        )
    if error == "CUDA_ERROR_OUT_OF_MEMORY":
        raise Skipped(f"other processes have filled the card: {call} gave {error}")
    if error:
        layer, cause = _CAUSES.get(error, ("cuda", "Read the host's dmesg."))
        raise Failed(layer, f"{call} gave {error}. {cause}")
    seen = [card["uuid"] for card in report["cards"]]
    if len(seen) != 1 or granted not in (None, seen[0]):
        raise Failed(
            "device_plugin", f"CUDA should see {granted or 'one card'} alone, and sees {', '.join(seen)}"
        )
    [card] = report["cards"]
    if card["wrong"]:
        raise Failed("cuda", f"{card['uuid']} got {card['wrong']} of its results wrong. It may be faulty.")
    return Card(card["name"], card["uuid"], tuple(card["capability"]))
