"""The record of a running lab, and the names and addresses that follow from it."""

import hashlib
from pathlib import Path

from pydantic import BaseModel

from gpuwright.lab.spec import LabSpec

# The subdirectory that `lab down` deletes, under a name that nothing else would have.
RUN = "running-lab"

USER = "lab"
PASSWORD_USER = "lab-password"

ROUTER = "10.78.0.1"
POD_NETWORK = "10.244.0.0/16"
REGISTRY_PORT = 5000
REPOSITORY_PORT = 8080
BARE_REPOSITORY_PORT = 8090
API_PORT = 6443
REGISTRY_HOST = "registry.lab.test"
REPOSITORY_HOST = "packages.lab.test"
REGISTRY = f"{REGISTRY_HOST}:{REGISTRY_PORT}"
BARE_REPOSITORY = f"http://{REPOSITORY_HOST}:{BARE_REPOSITORY_PORT}"


def lab_name(directory: Path) -> str:
    """Return the name of the lab's network namespace, which is also the prefix of its cgroups.

    The name depends on the directory, so that labs can run side by side.
    """
    return f"gpuwright-{hashlib.sha256(bytes(directory)).hexdigest()[:8]}"


class State(BaseModel):
    """All that a later process needs to reach, restart or stop the lab."""

    directory: Path
    spec: LabSpec
    sudo_password: str
    runc: Path
    rootfs: Path
    repository: Path
    wheelhouse: Path
    # An overlay that adds kubeadm, kubelet and kubectl to the root filesystem.
    node_programs: Path | None
    # What bare hosts install containerd and Kubernetes from.
    bare_repository: Path | None = None
    # Ports on this machine's loopback.
    ssh_ports: dict[str, int] = {}
    registry_port: int = 0
    repository_port: int = 0
    bare_repository_port: int = 0
    api_port: int = 0
    # The first of the portal's ports. It has the same numbers as NodePorts in the lab.
    portal_port: int = 0
    ready: bool = False

    @classmethod
    def load(cls, directory: Path) -> "State":
        return cls.model_validate_json((directory / RUN / "state.json").read_bytes())

    def save(self) -> None:
        draft = self.run / "state.draft"
        draft.write_text(self.model_dump_json(indent=1))
        draft.rename(self.run / "state.json")

    @property
    def name(self) -> str:
        return lab_name(self.directory)

    @property
    def run(self) -> Path:
        """The directory that is deleted with the lab."""
        return self.directory / RUN

    def number(self, host: str) -> int:
        return 10 + self.spec.hosts.index(self.spec.host(host))

    def address(self, host: str) -> str:
        return f"10.78.0.{self.number(host)}"

    def pod_subnet(self, host: str) -> str:
        return f"10.244.{self.number(host)}.0/24"
