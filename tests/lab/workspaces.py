"""Workspaces as their users meet them."""

import contextlib
import json
import subprocess

from gpuwright.shared import names
from tests.lab.site import BIN, run
from tests.portal.browser import chromium, new_page

HOMES = "/var/lib/gpuwright-homes/gpuwright"


class Workspaces:
    def __init__(self, site):
        self.site = site

    def __call__(self, *arguments, command=(), **options):
        tail = ("--", *command) if command else ()
        return run("gpuwright", "workspace", *arguments, "-i", self.site.inventory, *tail, **options)

    def states(self):
        return {one["name"]: one["state"] for one in self.site.json("workspace", "list")["workspaces"]}

    def objects(self, kinds, name=None):
        selector = f"{names.WORKSPACE_LABEL}={name}" if name else names.WORKSPACE_LABEL
        return self.site.get(kinds, "-n", "gpuwright", "-l", selector)

    def key(self, name):
        """The path of a new public key."""
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", str(self.site.folder / name))
        return self.site.folder / f"{name}.pub"

    def bookings(self):
        """Each pod's share and card, as `inspect` has them."""
        cards = [card for node in self.site.json("inspect")["nodes"] for card in node["cards"]]
        return {pod["name"]: (pod["units"], card["uuid"]) for card in cards for pod in card["pods"]}

    @contextlib.contextmanager
    def connected(self, name, *options):
        argv = [
            BIN / "gpuwright",
            "workspace",
            "connect",
            name,
            "--json",
            "-i",
            self.site.inventory,
            *options,
        ]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield json.loads(process.stdout.readline())
            finally:
                process.terminate()
        assert process.returncode == 0

    def ssh_config(self, directions):
        path = self.site.folder / "ssh_config"
        path.write_text(directions["ssh_config"] + "  BatchMode yes\n")
        return str(path)

    def clear(self):
        """What a failed test has left is shown before it goes."""
        kubectl = self.site.lab.kubectl
        chosen = ("-n", "gpuwright", "-l", names.WORKSPACE_LABEL)
        print(kubectl("get", "pods,pvc,pv", "-o", "wide", *chosen).stdout)
        print(
            kubectl("logs", "--all-containers", "--ignore-errors", "--tail=40", *chosen, check=False).stdout
        )
        kinds = "deployments,services,configmaps,secrets,serviceaccounts,roles,rolebindings"
        kubectl("delete", kinds, *chosen)
        kubectl("delete", "pods", "--force", *chosen)
        kubectl("delete", "pvc,pv", *chosen)
        for entry in kubectl("get", "configmaps", "-n", "kube-system", "-o", "name").stdout.split():
            if entry.endswith("-workspaces"):
                kubectl("delete", "-n", "kube-system", entry)
        for host in self.site.hosts:
            self.site.sh(host, f"rm -rf {HOMES}")


@contextlib.contextmanager
def browser_page():
    with chromium() as browser:
        yield new_page(browser)
