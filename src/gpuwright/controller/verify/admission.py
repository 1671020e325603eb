"""Removes a new Node's taint once it has passed its checks, so that anyone's pods can run on it."""

from collections.abc import Iterable
from functools import partial

from gpuwright.controller.distributions.kubeadm.bootstrap.nodes import is_unverified
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning import offers
from gpuwright.controller.planning.checks import NEW_NODE
from gpuwright.controller.planning.nodes import name_of
from gpuwright.controller.verify.model import Report, Skipped
from gpuwright.shared import names
from gpuwright.shared.errors import InputError

# Having no failure is not enough: checks are skipped on a cordoned node, and in a run of only some steps.
_MUST_PASS = ("driver", "ordinary_pod")
# A faulty image can make this check fail on a healthy node.
_MAY_FAIL = "tensorflow"


def waiting(fleet: Fleet, hosts: Iterable[str]) -> dict[str, str]:
    """Return the names of the Nodes that still have the taint, by host."""
    nodes = fleet.cluster_survey().nodes
    tainted = {node["metadata"]["name"] for node in nodes if is_unverified(node)}
    found = {}
    for host in hosts if tainted else ():
        try:
            found[host] = name_of(fleet.machine(host), nodes)
        except InputError:
            continue  # The host is not a Node, or its own checks say what is wrong.
    return {host: node for host, node in found.items() if node in tainted}


def admit(fleet: Fleet, hosts: Iterable[str], report: Report) -> None:
    for host, node in waiting(fleet, hosts).items():
        report.run(NEW_NODE, host, False, partial(_remove_taint, fleet, host, node, report))


def _remove_taint(fleet: Fleet, host: str, node: str, report: Report) -> str:
    outcomes = {check.name: check.status for check in report.checks if check.host == host}
    lacking = [name for name, status in outcomes.items() if status == "failed" and name != _MAY_FAIL]
    machine = fleet.machine(host)
    offers_a_card = not machine.settings.shares or offers.usable(machine)
    required = (*_MUST_PASS, "cuda") if offers_a_card else _MUST_PASS
    lacking += [name for name in required if outcomes.get(name) != "passed"]
    if lacking:
        raise Skipped(f"the Node keeps the taint {names.UNVERIFIED_TAINT}, as {lacking[0]} did not pass")
    fleet.required_cluster().must("taint", "node", node, f"{names.UNVERIFIED_TAINT}-")
    fleet.forget(None)
    return f"the taint {names.UNVERIFIED_TAINT} is lifted, and the Node is open to all pods"
