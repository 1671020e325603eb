"""Checks the report of :mod:`gpuwright.controller.verify.limit_trial`."""

from gpuwright.controller.verify import scripts
from gpuwright.controller.verify.limit_trial import BLOCK_MIB, OUT_OF_MEMORY
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.host.system import tail

_HINTS = {
    "library": "Look for a message of ld.so below. SELinux can keep a container from reading the library.",
    "driver": "Check the versions of the driver and the toolkit, or use gpuwright_enforcement: library.",
}


def judge(code: int, log: str, method: str) -> str:
    """Say what the trial saw. Raise Failed unless the limit refused an allocation."""
    report = scripts.report_in(log)
    if code != 0 or not report:
        raise Failed("enforcement", f"the limit trial ended with status {code}:\n{tail(log, 6)}")
    if report["error"] not in (0, OUT_OF_MEMORY):
        raise Failed("enforcement", f"CUDA gave error {report['error']}, and not out of memory")
    if "share" not in report:
        raise Skipped("other processes have filled the card, so CUDA did not start")
    got, share = report["got"], report["share"]
    if not report["error"]:
        raise Failed(
            "enforcement",
            f"a pod with a share of {share} MiB got {got} MiB. {_HINTS[method]}\n{tail(log, 3)}",
        )
    if report["total"] > share and report["free"] < 2 * BLOCK_MIB:
        raise Skipped(f"other processes have filled the card, which gave out after {got} MiB")
    return f"a pod with a share of {share} MiB is refused after {got} MiB, by the {method}"
