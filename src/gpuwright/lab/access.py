"""The files that this machine uses to reach the hosts: SSH's known_hosts and the inventory."""

import shlex
from collections.abc import Iterable

import yaml

from gpuwright.controller.config.inventory.starter import starter_settings
from gpuwright.lab import bare
from gpuwright.lab.build.images import name_of
from gpuwright.lab.machine import Machine
from gpuwright.lab.spec import HostSpec, LabSpec
from gpuwright.lab.state import REGISTRY, REPOSITORY_HOST, REPOSITORY_PORT, USER, State
from gpuwright.lab.system import write
from gpuwright.shared import pins
from gpuwright.shared.workspaces.portal_settings import SLOTS


def write_known_hosts(state: State) -> None:
    lines = []
    for host, port in state.ssh_ports.items():
        kind, key, *_ = (Machine(state, host).disk / "etc/ssh/ssh_host_ed25519_key.pub").read_text().split()
        lines.append(f"[127.0.0.1]:{port} {kind} {key}\n")
    write(state.run / "known_hosts", "".join(lines))


def ssh_command(state: State, host: str, *command: str) -> list[str]:
    """Return the command line that logs in to a host. It ignores the user's own SSH configuration."""
    port = state.ssh_ports[state.spec.host(host).name]
    login = ("-i", str(state.run / "id_ed25519"), "-p", str(port), "--", f"{USER}@127.0.0.1")
    return ["ssh", "-F", "none", "-o", "BatchMode=yes", *_ssh_options(state), *login, *command]


def _ssh_options(state: State) -> list[str]:
    path = str(state.run / "known_hosts")
    known_hosts = f'"{path}"' if " " in path else path
    options = (f"UserKnownHostsFile={known_hosts}", "StrictHostKeyChecking=yes", "IdentitiesOnly=yes")
    return [word for option in options for word in ("-o", option)]


def write_inventory(state: State) -> None:
    variables = {
        "ansible_host": "127.0.0.1",
        "ansible_user": USER,
        "ansible_ssh_private_key_file": str(state.run / "id_ed25519"),
        "ansible_ssh_common_args": shlex.join(_ssh_options(state)),
        "ansible_python_interpreter": "/usr/bin/python3",
        **starter_settings(),
        "gpuwright_simulated": True,
        "gpuwright_tensorflow_device": "CPU",
        "gpuwright_toolkit_repository": f"http://{REPOSITORY_HOST}:{REPOSITORY_PORT}",
        "gpuwright_toolkit_key_fingerprint": (state.repository / "fingerprint").read_text(),
        "gpuwright_base_image": f"127.0.0.1:{state.registry_port}/{name_of(pins.BASE_IMAGE)}",
        # `init` leaves this off until it has run on a real card.
        "gpuwright_enforcement": "library",
        "gpuwright_wheelhouse": str(state.wheelhouse),
        "gpuwright_image_mirrors": dict.fromkeys(("docker.io", "nvcr.io", "quay.io"), REGISTRY),
        # The mirror gives the same name. It is set explicitly for playbooks that start pods of their own.
        "gpuwright_cuda_image": f"{REGISTRY}/{name_of(pins.CUDA_IMAGE)}",
    }
    if state.portal_port:
        ports = {
            "gpuwright_portal_port": state.portal_port,
            "gpuwright_portal_ssh_port": state.portal_port + SLOTS + 1,
        }
        variables |= {"gpuwright_portal_host": "127.0.0.1", **ports}
    hosts: dict[str, dict[str, object]] = {
        host: {"ansible_port": port} for host, port in state.ssh_ports.items()
    }
    if state.bare_repository:
        variables |= bare.settings(state)
        for host in set(state.spec.hosts) - set(state.spec.nodes):
            hosts[host.name]["gpuwright_cluster"] = False
    everything = {
        "hosts": hosts,
        "children": _groups(state.spec),
        "vars": variables,
    }
    write(state.run / "inventory/hosts.yml", yaml.safe_dump({"all": everything}, sort_keys=False, width=1000))


def _groups(spec: LabSpec) -> dict[str, object]:
    """Return the inventory's groups. For k3s and RKE2 they are those of k3s-ansible and rke2-ansible."""

    def group(hosts: Iterable[HostSpec]) -> dict[str, object]:
        return {"hosts": {host.name: {} for host in hosts}}

    servers, gpus = group(spec.control_planes), group(host for host in spec.hosts if host.cards)
    if not spec.is_rancher:
        return {"control_plane": servers, "gpu": gpus}
    names = ("server", "agent") if spec.distribution == "k3s" else ("rke2_servers", "rke2_agents")
    agents = group(host for host in spec.nodes if host not in spec.control_planes)
    cluster: dict[str, object] = {
        f"{spec.distribution}_cluster": {"children": dict(zip(names, (servers, agents), strict=True))}
    }
    return cluster if len(spec.nodes) == len(spec.hosts) else {**cluster, "gpu": gpus}
