"""A fleet whose hosts and cluster answer from memory, and healthy examinations."""

from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.doctor.model import Examination
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.shared.errors import UnreachableError

DKMS = "/lib/modules/6.8.0/updates/dkms/nvidia.ko"


def examination(**facts):
    healthy = {
        "kernel": "6.8.0",
        "loaded_version": "550.163.01",
        "module": {"path": "/lib/modules/6.8.0/kernel/nvidia.ko", "version": "550.163.01", "signed": True},
        "nouveau_cards": [],
        "secure_boot": False,
        "nvswitches": 0,
        "fabric_manager": None,
        "containers": [],
    }
    return Examination.model_validate({**healthy, **facts})


def outline(findings):
    return [(finding.check, finding.host, finding.severity) for finding in findings]


class _Host:
    def __init__(self, answers):
        self.answers = answers

    def call(self, operation, request):
        """Return the prepared answer. Operations that write have none, so calling one fails the test."""
        answer = self.answers[operation]
        if isinstance(answer, Exception):
            raise answer
        return answer.model_dump()


class _Cluster:
    def __init__(self, found):
        self.found = found

    def nodes_and_pods(self):
        return self.found.nodes, []

    def survey(self, kinds):
        if isinstance(self.found, Exception):
            raise self.found
        return self.found


class FakeFleet(Fleet):
    """``answers`` replaces, by host and operation, what a healthy host says."""

    def __init__(self, *machines, cluster=None, answers=None):
        targets = {machine.name: machine.target for machine in machines}
        super().__init__(Inventory(targets, tuple(targets)), None)
        self.cluster = _Cluster(cluster) if cluster else None
        self.hosts = {
            one.name: _Host(
                {"survey": one.survey, "examine": examination(), **(answers or {}).get(one.name, {})}
            )
            for one in machines
        }

    def remote(self, name):
        return self.hosts[name]


def down(name):
    return {name: {"survey": UnreachableError(f"{name}: connection refused")}}
