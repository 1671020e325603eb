"""The operating systems and architectures that gpuwright supports."""

from gpuwright.controller.planning.survey import Machine
from gpuwright.host.packages import family
from gpuwright.shared.errors import InputError

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def check_system(machine: Machine) -> None:
    if family(machine.survey.os) is None:
        system = machine.survey.os.get("PRETTY_NAME", "an unknown system")
        raise InputError(
            f"it runs {system}. GPU hosts must run Debian, Ubuntu, RHEL or a system based on them."
        )


def architecture(machine: Machine) -> str:
    """Return the host's architecture as images name it. Raise InputError if it is not supported."""
    if machine.survey.architecture not in _ARCHITECTURES:
        raise InputError(
            f"its architecture is {machine.survey.architecture}; gpuwright supports amd64 and arm64."
        )
    return _ARCHITECTURES[machine.survey.architecture]
