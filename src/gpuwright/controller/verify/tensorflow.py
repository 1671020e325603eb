"""Knows where the default TensorFlow image can work, and checks the report of `tensorflow_trial`."""

from gpuwright.controller.verify import cuda, scripts
from gpuwright.controller.verify.model import Failed
from gpuwright.host.system import tail
from gpuwright.shared import pins

_BLACKWELL = (10, 0)
# Without the registry, so that the name is recognised under a mirror or a site's own registry.
_DEFAULTS = tuple(name.partition("/")[2] for name in (pins.TENSORFLOW_IMAGE, pins.TENSORFLOW_JUPYTER_IMAGE))


def why_unfit(image: str, architecture: str, card: cuda.Card | None = None) -> str | None:
    """Return why this image cannot use the card or architecture, or None. Only default images are known."""
    if not image.endswith(_DEFAULTS):
        return None
    if architecture != "amd64":
        return f"the default TensorFlow image is built for amd64 only, not for {architecture}"
    if card and card.capability >= _BLACKWELL:
        capability = ".".join(map(str, card.capability))
        return f"the default TensorFlow image is too old for {card.name} (compute capability {capability})"
    return None


def judge(kind: str, code: int, log: str) -> str:
    """Raise Failed unless TensorFlow multiplied correctly on a device of this ``kind``. Return a summary."""
    report = scripts.report_in(log)
    if code != 0 or not report:
        raise Failed("tensorflow", f"TensorFlow ended with status {code}:\n{tail(log, 6)}")
    devices = ", ".join(name.rpartition("device:")[2] for name in report["devices"])
    if "ran_on" not in report:
        said = [line for line in log.splitlines() if "cuda" in line.lower()][-2:]
        raise Failed(
            "tensorflow",
            f"TensorFlow {report['version']} finds no {kind}; its devices are: {devices}. The image may lack "
            "CUDA libraries, or need a newer driver." + "".join(f"\n{line[:300]}" for line in said),
        )
    if f"device:{kind}:" not in report["ran_on"]:
        raise Failed("tensorflow", f"the product was computed on {report['ran_on']}, not on the {kind}")
    if report["wrong"]:
        raise Failed("tensorflow", f"{report['wrong']} elements of a matrix product on the {kind} are wrong")
    return f"TensorFlow {report['version']} lists {devices}, and multiplies matrices right on the {kind}"
