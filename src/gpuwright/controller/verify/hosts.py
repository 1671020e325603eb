"""The checks that need no cluster: the driver, the runtime's configuration, and a Docker container."""

import functools
import shlex

from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import offers, runtimes
from gpuwright.controller.planning.survey import Docker, Machine
from gpuwright.controller.planning.toolkit_switches import ACCEPT_MOUNTS, is_on
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.controller.verify.model import Failed, Report
from gpuwright.host.system import tail
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.gpu import smi
from gpuwright.shared.gpu.limits import DEVICE_REQUESTS

# Through a shell, so that a missing nvidia-smi is an exit status and not a container that cannot start.
SMI_COMMAND = ("sh", "-c", shlex.join(smi.BASIC_QUERY))
# NVIDIA's runtime can refuse a CUDA image that is newer than the driver, such as 12.8 on a GeForce card with
# Debian 13's driver. nvidia-smi comes from the host and needs nothing of the image's CUDA.
ANY_DRIVER = {"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"}
_DOCKER_FAILED = 125


def verify_host(fleet: Fleet, name: str, report: Report) -> None:
    simulated = fleet.inventory.targets[name].settings.simulated
    try:
        machine = fleet.machine(name)
    except GpuwrightError as error:
        report.run("driver", name, simulated, functools.partial(_reraise, error))
        return
    if machine.is_gpu:
        report.run("driver", name, simulated, lambda: _driver(machine))
        report.run("runtime", name, simulated, lambda: _runtime(machine))
        if docker := machine.survey.docker:
            report.run("docker", name, simulated, lambda: _docker(fleet, machine, docker), after="driver")


def _reraise(error: GpuwrightError) -> str:
    raise error


def _driver(machine: Machine) -> str:
    if machine.reading.fault:
        raise Failed("driver", machine.reading.problem)
    cards = machine.reading.cards
    models = ", ".join(sorted({card.name for card in cards}))
    listed = f"nvidia-smi lists {len(cards)} x {models}, driver {cards[0].driver_version}"
    remarks = " ".join(offers.remarks(machine))
    return f"{listed}. {remarks}" if remarks else listed


def _runtime(machine: Machine) -> str:
    if machine.survey.kubelet_stopped:
        raise Failed("kubelet", "the host is a Kubernetes node, but its kubelet is not running")
    present = [one.kind for one in (machine.survey.containerd, machine.survey.docker) if one]
    if not present or (machine.survey.kubelet and machine.kubelet_runtime is None):
        raise Failed("runtime", "no Docker or containerd is running")
    try:
        faults = runtime.missing(machine)
    except InputError as error:
        raise Failed("runtime", str(error)) from None
    if faults:
        raise Failed("runtime", f"{'; '.join(faults)}. Run gpuwright apply.")
    return f"the nvidia runtime is configured in {' and '.join(present)}"


def _docker(fleet: Fleet, machine: Machine, docker: Docker) -> str:
    """Check that a Docker container sees only the card that it asks for.

    It asks for the last card, so a runtime that ignores the request shows more cards, or another one.
    """
    card, settings = (offers.usable(machine) or machine.reading.cards)[-1], machine.settings
    options = [
        "--runtime",
        runtimes.NVIDIA,
        "--network",
        "none",
        "--env",
        f"NVIDIA_VISIBLE_DEVICES={card.uuid}",
        *["--volume", f"/dev/null:{DEVICE_REQUESTS}/{card.uuid}"] * is_on(machine, ACCEPT_MOUNTS),
        "--env",
        "{name}={value}".format(**ANY_DRIVER),
    ]
    request = {
        "runtime": docker.model_dump(include={"kind", "address"}),
        "arguments": [*options, "--entrypoint", SMI_COMMAND[0], settings.cuda_image, *SMI_COMMAND[1:]],
        "timeout": settings.pod_timeout,
    }
    result = fleet.remote(machine.name).call("docker_run", request)
    if result["code"] == smi.TIMED_OUT:
        raise Failed(
            "registry", f"the container did not end in {settings.pod_timeout} s; its pull may be slow"
        )
    if result["code"] == _DOCKER_FAILED:
        pulling = "Unable to find image" in result["err"] and "Status: Downloaded" not in result["err"]
        raise Failed("registry" if pulling else "runtime", tail(result["err"], 3))
    expect_only(card.uuid, smi.parse(result["code"], result["out"] or tail(result["err"], 3)), "runtime")
    return f"a container under the nvidia runtime sees card {card.index} alone"


def expect_only(uuids: str, seen: smi.Reading, chooser: str) -> None:
    """Fail unless a container saw the cards in this list with commas, and no other.

    ``chooser`` is the layer that picks the cards.
    """
    if seen.fault in (smi.Fault.NOT_INSTALLED, smi.Fault.NO_LIBRARY):
        raise Failed("runtime", "the container has no nvidia-smi, so the nvidia runtime did not set it up")
    if seen.fault:
        raise Failed(
            "driver" if seen.fault != smi.Fault.NO_CARD else chooser, f"in the container, {seen.problem}"
        )
    if sorted(card.uuid for card in seen.cards) != sorted(uuids.split(",")):
        raise Failed(
            chooser,
            f"the container should see {uuids} alone, and sees {', '.join(c.uuid for c in seen.cards)}",
        )
