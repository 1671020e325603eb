"""The command line of k3s or rke2."""

import json
import os
import sys
from pathlib import Path

from .node import SOCKET, FatalError, Node
from .service import Service

_HIDDEN = "STANDIN_ARGUMENTS"


def main() -> None:
    hidden = os.environ.pop(_HIDDEN, None)
    node = Node(Path(__file__).parents[1] / "facts.json", json.loads(hidden) if hidden else sys.argv[1:])
    command, *rest = node.arguments
    if command == "--version":
        print(
            f"{node.name} version v{node.facts['version']}+{'k3s1' if node.name == 'k3s' else 'rke2r1'} (lab)"
        )
    elif node.name == "k3s" and command in ("kubectl", "ctr", "crictl"):
        os.environ.setdefault("KUBECONFIG", str(node.etc / "k3s.yaml"))
        os.environ.update(CONTAINERD_ADDRESS=SOCKET, CONTAINERD_NAMESPACE="k8s.io")
        os.execv(node.real / command, [command, *rest])
    elif command not in ("server", "agent"):
        sys.exit(f"No help topic for '{command}'")
    elif not hidden:  # The real programs erase their arguments from the process list.
        os.environ[_HIDDEN] = json.dumps(node.arguments)
        os.execv(sys.executable, [sys.executable, sys.argv[0], command])
    else:
        Path("/proc/self/comm").write_text(f"k3s-{command}" if node.name == "k3s" else "rke2")
        try:
            Service(node).run()
        except FatalError as error:
            sys.exit(f'level=fatal msg="{error}"')
