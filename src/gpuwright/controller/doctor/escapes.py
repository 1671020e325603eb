"""Findings about pods that gpuwright_enforcement does not hold to their shares."""

from gpuwright.controller.doctor.model import Examination, Finding, Findings
from gpuwright.controller.doctor.node import describe
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared import names


def findings(machine: Machine, seen: Examination) -> Findings:
    method = machine.settings.enforcement
    for container in seen.containers or ():
        if method == "off" or not container.booked:
            continue
        if not container.limit:
            cause = "it started before the limit was turned on, or it sets the limit's variables itself"
            fix = "Delete the pod, so that a new one is made. A restart of its container is not enough."
        elif container.limit == "library" and container.uncounted:
            cause = (
                f"the library does not count the GPU memory of PID {', '.join(map(str, container.uncounted))}"
            )
            fix = (
                "The library misses static programs, musl and graphics APIs. "
                "To stop pods that use too much, set gpuwright_evict_overuse."
            )
        else:
            continue
        evidence = f"{describe(container, machine)} can use more than its {names.GPU_MEM}: {cause}."
        yield Finding("escapes_limit", machine.name, "warning", evidence, fix)
