"""Puts the stand-in for k3s or RKE2 on each node, as their installers would, and starts it."""

import io
import json
import os
import secrets
import shlex
import tarfile
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from gpuwright.lab import cluster
from gpuwright.lab.build.images import COREDNS_VERSION, ETCD_TAG, PAUSE
from gpuwright.lab.install import OPEN_FILES
from gpuwright.lab.machine import Machine
from gpuwright.lab.rancher.credentials import Authority, key_text, new_key
from gpuwright.lab.spec import Role
from gpuwright.lab.state import API_PORT, POD_NETWORK, REGISTRY, State
from gpuwright.lab.system import Progress, render, write
from gpuwright.shared.errors import GpuwrightError

_HOME = "usr/local/lib/lab-standin"
_FROM_DEBIAN = ("bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "sbin/runc", "bin/etcd")
_ADMIN = "CN=system:admin,O=system:masters"


def form(state: State, programs: Path, progress: Progress) -> None:
    """Create the cluster from the Kubernetes ``programs``, and return when it is ready."""
    name, authority = state.spec.distribution, Authority()
    progress(f"Starting Kubernetes {state.spec.kubernetes_version} under a stand-in for {name}")
    token = f"K10{secrets.token_hex(32)}::server:{secrets.token_hex(16)}"

    def start(machine: Machine) -> None:
        data, unit = machine.directory / "rancher" / name, _unit(machine)
        _link_programs(state, programs, data / "data/current/real")
        for path, text in _data_files(machine, authority).items():
            write(data / path, text, 0o700 if text.startswith("#!") else 0o600)
        _upload(machine, {**_standin(machine), **_site_files(machine, authority, token)})
        try:
            machine.execute(f"systemctl enable --quiet {unit} && timeout 240 systemctl start {unit}")
        except GpuwrightError as error:
            journal = machine.execute(f"journalctl -u {unit} -n 25 -o cat | cut -c -300", check=False).stdout
            raise GpuwrightError(f"{error}\nThe end of its journal:\n{journal}") from error

    with ThreadPoolExecutor(len(state.spec.nodes)) as pool:
        list(pool.map(start, [Machine(state, host.name) for host in state.spec.nodes]))
    add_ons = render("rancher/add-ons.yaml", coredns=COREDNS_VERSION)
    cluster.kubectl(state, "apply", "-f", "-", stdin=f"{render('coredns.yaml')}---\n{add_ons}".encode())
    cluster.wait_until_ready(state)


def _role(machine: Machine) -> str:
    return "server" if machine.spec.role is Role.CONTROL_PLANE else "agent"


def _unit(machine: Machine) -> str:
    return f"{machine.state.spec.distribution}-{_role(machine)}".replace("k3s-server", "k3s")


def _link_programs(state: State, kubernetes: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    debian = [*(state.rootfs / "usr" / name for name in _FROM_DEBIAN), *state.rootfs.glob("usr/lib/cni/*")]
    for source in (*debian, *kubernetes.glob("kube[-cl]*")):  # All but kubeadm.
        os.link(source.resolve(), folder / source.name)


def _server_url(machine: Machine) -> str:
    state = machine.state
    server = state.address(state.spec.control_planes[0].name)
    return f"https://{'127.0.0.1' if _role(machine) == 'server' else server}:{API_PORT}"


def _data_files(machine: Machine, authority: Authority) -> dict[str, str]:
    host, url = machine.spec.name, _server_url(machine)
    files = {
        "data/current/real/crictl": render("rancher/crictl"),
        "agent/client-ca.crt": authority.certificate,
        "agent/kubelet.kubeconfig": authority.kubeconfig(f"CN=system:node:{host},O=system:nodes", url),
        "agent/kubeproxy.kubeconfig": authority.kubeconfig("CN=system:kube-proxy", url),
    }
    if _role(machine) == "agent":
        return files
    addresses = ("127.0.0.1", "10.43.0.1", machine.state.address(host), "kubernetes.default.svc")
    for stem, pair in (
        ("serving-kube-apiserver", authority.issue("CN=kube-apiserver", addresses)),
        ("client-kube-apiserver", authority.issue("CN=system:apiserver,O=system:masters")),
    ):
        files[f"server/tls/{stem}.crt"], files[f"server/tls/{stem}.key"] = pair
    return files | {
        "server/tls/service.key": key_text(new_key()),
        "server/cred/scheduler.kubeconfig": authority.kubeconfig("CN=system:kube-scheduler", url),
        "server/cred/controller.kubeconfig": authority.kubeconfig("CN=system:kube-controller-manager", url),
    }


def _standin(machine: Machine) -> dict[str, str]:
    """Return the stand-in's own files. It brings PyYAML, which the hosts' Python lacks."""
    spec = machine.state.spec
    facts = {
        "name": spec.distribution,
        "version": spec.kubernetes_version,
        "address": machine.state.address(machine.spec.name),
        "pods": POD_NETWORK,
        "open_files": OPEN_FILES,
        "pause": PAUSE,
        "etcd": ETCD_TAG,
    }
    packages = (Path(__file__).with_name("standin"), Path(yaml.__file__).parent)
    return {
        **{
            f"{_HOME}/{one.name}/{path.name}": path.read_text()
            for one in packages
            for path in one.glob("*.py")
        },
        f"{_HOME}/facts.json": json.dumps(facts),
        f"usr/local/bin/{spec.distribution}": render("rancher/launcher", home=f"/{_HOME}"),
    }


def _site_files(machine: Machine, authority: Authority, token: str) -> dict[str, str]:
    """Return the units and the configuration. The token is in each kind of place where sites keep it."""
    name, role, url = machine.state.spec.distribution, _role(machine), _server_url(machine)
    mirrors = dict.fromkeys((REGISTRY, "registry.k8s.io"), {"endpoint": [f"http://{REGISTRY}"]})  # noqa: RUF024
    files = {f"etc/rancher/{name}/registries.yaml": json.dumps({"mirrors": mirrors})}
    config, joining = f"etc/rancher/{name}/config.yaml", {"server": url, "token": token}
    if role == "server":
        site = {"token": token, "kube-scheduler-arg": ["kube-api-qps=60"]}
        files[config] = yaml.safe_dump(site | ({"profile": "cis"} if name == "rke2" else {}))
        files[f"etc/rancher/{name}/{name}.yaml"] = authority.kubeconfig(_ADMIN, url)

    def unit(variables: str, *arguments: str) -> str:
        command = shlex.join([f"/usr/local/bin/{name}", *arguments])
        return render("rancher/unit.service", variables=variables, command=command, open_files=OPEN_FILES)

    if name == "k3s":
        path, flags = f"etc/systemd/system/{_unit(machine)}.service", [f"--token={token}"] * (role == "agent")
        variables = f"K3S_URL='{url}'\nK3S_TOKEN='{token}'\n" * (role == "agent")
        return files | {path: unit(f"/{path}.env", role, *flags), f"{path}.env": variables}
    if role == "agent":
        files[f"{config}.d/50-rancher.yaml"] = json.dumps(joining, indent=2)
    folder = "usr/local/lib/systemd/system"
    return files | {
        f"{folder}/rke2-{one}.service": unit("/etc/default/%N", one) for one in ("server", "agent")
    }


def _upload(machine: Machine, files: dict[str, str]) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text.encode()), 0o755 if text.startswith("#!") else 0o640
            archive.addfile(entry, io.BytesIO(text.encode()))
    machine.execute(f"echo {b64encode(packed.getvalue()).decode()} | base64 -d | tar -xzm -C /")
