"""Workspaces as their users meet them."""

import contextlib
import json
import os
import shutil
import subprocess

from playwright.sync_api import sync_playwright

from gpuwright.shared import names
from tests.lab.site import BIN, run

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
            self.site.sh(host, "rm -rf /var/lib/gpuwright-homes")


@contextlib.contextmanager
def browser_page():
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or "chromium",
            chromium_sandbox=os.geteuid() != 0,
            args=["--no-first-run", "--no-proxy-server", *(f"--disable-{name}" for name in quiet)],
        )
        page = browser.new_page(viewport={"width": 1100, "height": 620})
        page.set_default_timeout(90_000)
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        yield page
        browser.close()
