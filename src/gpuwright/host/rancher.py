"""Finds the service of k3s or RKE2, and reads its options. The two share their code for this.

Its files, flags and variables can hold the cluster's token. Only ``OPTIONS`` may leave the host.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re

from gpuwright.host import units
from gpuwright.host.system import Failure, flag, processes, read_text

# RKE2 has the same paths.
SOCKET = "/run/k3s/containerd/containerd.sock"
OPTIONS = (
    "container-runtime-endpoint",
    "data-dir",
    "default-runtime",
    "disable-agent",
    "disable-scheduler",
    "docker",
    "kube-scheduler-arg",
    "kubelet-arg",
    "node-name",
)
_SWITCHES = ("disable-agent", "disable-scheduler", "docker")
_PROCESSES = ("k3s", "k3s-server", "k3s-agent", "rke2")
_UNIT_FOLDERS = (
    "/etc/systemd/system/multi-user.target.wants",
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
)
_KUBEADM_NODE = "/etc/kubernetes/kubelet.conf"


class Service:
    """The systemd service of a server or an agent."""

    def __init__(self, unit: str, argv: list[str], variables: dict[str, str]) -> None:
        self.unit, self.program = unit, argv[0]
        self.name = "rke2" if "rke2" in os.path.basename(argv[0]) else "k3s"
        self.is_server = next(word for word in argv if word in ("server", "agent")) == "server"
        self.flags = _flags(argv)
        own = {key: variables.get(f"{self.name.upper()}_{key}") for key in ("CONFIG_FILE", "DATA_DIR")}
        self.config = (
            own["CONFIG_FILE"] or flag(argv, "--config", "-c") or f"/etc/rancher/{self.name}/config.yaml"
        )
        drop_ins = sorted(glob.glob(f"{glob.escape(self.config)}.d/*"))
        paths = [self.config, *(path for path in drop_ins if path.lower().endswith((".yaml", ".yml")))]
        self.files = {path: only_options(read_text(path)) for path in paths if os.path.isfile(path)}
        self.data = self.last("data-dir") or own["DATA_DIR"] or f"/var/lib/rancher/{self.name}"
        self.node_name = self.last("node-name") or variables.get(f"{self.name.upper()}_NODE_NAME")
        self.kubeconfig = f"/etc/rancher/{self.name}/{self.name}.yaml"

    def last(self, option: str) -> str | None:
        """Return the value of an option that is a single word. A flag wins over the files."""
        text = "\n".join(content or "" for content in self.files.values())
        values = re.findall(rf"""(?m)^\s*["']?{option}["']?\s*:\s*["']?([^\s"',#]+)""", text)
        values += [value for key, value in self.flags if key == option]
        return values[-1] if values else None

    def paths_given(self, argument: str) -> list[str]:
        """Return each path that the options give to a component, as in ``root-dir=/path``."""
        text = "\n".join([*filter(None, self.files.values()), *(value for _, value in self.flags)])
        return re.findall(rf"""(?m)(?:^|[\s"'\[,])-*{argument}=(/[^\s"',\]]+)""", text)

    def client(self, program: str) -> list[str]:
        """Return the command for its own kubectl, ctr or crictl."""
        return [self.program, program] if self.name == "k3s" else [f"{self.data}/bin/{program}"]


def find() -> Service | None:
    """Return the host's service, whether it runs or not. A unit that is left on a kubeadm node is ignored."""
    names = [units.unit_of(one) for one in processes(*_PROCESSES) if one.shares("pid")]
    for unit in filter(None, dict.fromkeys(names + _installed_units())):
        argv, variables = units.next_start(unit)
        if argv and re.search("k3s|rke2", os.path.basename(argv[0])) and {"server", "agent"} & set(argv):
            return Service(unit, argv, variables)
    return None


def _installed_units() -> list[str | None]:
    """Return the units that the installers write, enabled ones first."""
    patterns = [f"{folder}/{name}*.service" for folder in _UNIT_FOLDERS for name in ("k3s", "rke2")]
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    if paths and (os.path.exists(_KUBEADM_NODE) or processes("kubelet")):
        return []
    return [os.path.basename(path) for path in paths]


def client(program: str, address: str) -> list[str]:
    """Return the command for the ctr or crictl that belongs to the containerd at ``address``."""
    service = find() if address == SOCKET else None
    return service.client(program) if service else [program]


def require() -> Service:
    service = find()
    if service is None:
        raise Failure("the service of k3s or RKE2 is no longer installed.")
    return service


def _flags(argv: list[str]) -> list[tuple[str, str]]:
    found = []
    for word, following in zip(argv, [*argv[1:], ""]):
        name, equals, value = word.lstrip("-").partition("=")
        name = "data-dir" if name == "d" else name
        if word.startswith("-") and name in OPTIONS:
            found.append((name, value if equals else "true" if name in _SWITCHES else following))
    return found


def only_options(text: str) -> str | None:
    """Return a configuration file with only the entries in ``OPTIONS``, or None if they cannot be told apart.

    YAML keeps its line numbers. Rancher itself writes these files as JSON.
    """
    text = text.lstrip("\ufeff")
    with contextlib.suppress(ValueError, AttributeError):
        entries = {key: value for key, value in json.loads(text).items() if key.rstrip("+") in OPTIONS}
        return json.dumps(entries, indent=1)
    kept, margin, wanted = [], None, False
    for line in text.split("\n"):
        content = line.strip()
        if not content or content.startswith(("#", "---", "%")):
            kept.append("")
            continue
        indent = len(line) - len(line.lstrip())
        margin = indent if margin is None else margin
        if indent <= margin and not content.startswith(("-", "]")):
            key = re.match(r"""["']?([\w.-]+)\+?["']?\s*:""", content)
            if not key:
                return None
            wanted = key.group(1) in OPTIONS
        kept.append(line if wanted else "")
    return "\n".join(kept)
