"""The lab as an operator meets it: an inventory, the commands, and kubectl."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from gpuwright.controller.config.settings import Settings
from gpuwright.shared import names

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
OURS = "--selector=app.kubernetes.io/managed-by=gpuwright"
WATCHED = "/etc/docker /etc/containerd /etc/kubernetes /etc/apt /usr/share/keyrings"

# For long tests of what the core decides alike for both engines.
one_engine_unless_full = pytest.mark.parametrize(
    "engine", ["pyinfra", pytest.param("ansible", marks=pytest.mark.full)]
)


def eventually(probe, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return result


def run(*argv, code=0, env=None, cwd=ROOT, stdin=""):
    """Run a program, with the environment's own first on the PATH. ``code=None`` takes any status."""
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "NO_COLOR": "1", **(env or {})}
    result = subprocess.run(argv, capture_output=True, text=True, env=environment, cwd=cwd, input=stdin)
    result.text = result.stdout + result.stderr
    assert code in (None, result.returncode), f"status {result.returncode}:\n{result.text[-6000:]}"
    assert "Traceback" not in result.text, result.text[-6000:]
    return result


def recap(result):
    """Ansible's closing counts, by host."""
    rows = [line.split() for line in result.stdout.rpartition("PLAY RECAP")[2].splitlines() if " : " in line]
    return {row[0]: {k: int(v) for k, v in (word.split("=") for word in row[2:])} for row in rows}


def changed(result):
    return sorted(host for host, counts in recap(result).items() if counts["changed"])


class Site:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.document = yaml.safe_load(lab.inventory.read_text())
        self.variables = self.document["all"]["vars"]
        self.hosts = self.document["all"]["hosts"]

    def set(self, host=None, **settings):
        (self.hosts[host] if host else self.variables).update(
            {f"gpuwright_{k}": v for k, v in settings.items()}
        )

    def image(self, kind):
        """The name under which nodes pull the image of the setting gpuwright_KIND_image."""
        return getattr(Settings.from_variables("all", self.variables).located(), f"{kind}_image")

    @property
    def inventory(self):
        path = self.folder / "hosts.yml"
        text = yaml.safe_dump(self.document, sort_keys=False)
        if not path.exists() or path.read_text() != text:  # A command in another thread may be reading it.
            path.write_text(text)
        return str(path)

    def gpuwright(self, *arguments, **options):
        return run("gpuwright", *arguments, "-i", self.inventory, **options)

    def json(self, *arguments, **options):
        return json.loads(self.gpuwright(*arguments, "--json", **options).stdout)

    def playbook(self, name, *arguments, **options):
        path = name if isinstance(name, Path) else ROOT / "playbooks" / f"{name}.yml"
        return run(
            "ansible-playbook", "-i", self.inventory, str(path), *arguments, cwd=self.folder, **options
        )

    def pyinfra(self, name, *arguments, **options):
        files = ("inventory/pyinfra_inventory.py", f"deploy_scripts/{name}.py")
        return run("pyinfra", *files, *arguments, env={"GPUWRIGHT_INVENTORY": self.inventory}, **options)

    def apply(self, engine, step, limit=None, fails=False):
        """One step on either engine."""
        limiting = ("--limit", limit) if limit else ()
        if engine == "ansible":
            result = self.playbook(step, *limiting, code=None)
        else:
            result = self.gpuwright("apply", "--yes", "--only", step, *limiting, code=None)
        assert (result.returncode != 0) == fails, result.text[-6000:]
        return result

    def undo(self, engine, what):
        return self.playbook(what) if engine == "ansible" else self.gpuwright(what, "--yes")

    def sh(self, host, script, check=True):
        return self.lab.ssh(host, "sudo sh -s", stdin=script.encode(), check=check).stdout

    def write(self, host, path, text):
        self.lab.ssh(host, f"sudo tee {path}", stdin=text.encode())

    def files(self, host, folders=WATCHED):
        """Each entry's owner, mode and content."""
        listing = f"find {folders} -printf '%p %u %g %m\\n'; find {folders} -type f -exec sha256sum {{}} +"
        return sorted(self.sh(host, listing, check=False).splitlines())

    def all_files(self):
        return {host.name: self.files(host.name) for host in self.lab.spec.hosts}

    def get(self, *arguments):
        found = json.loads(self.lab.kubectl("get", *arguments, "-o", "json").stdout)
        return found.get("items", found)

    def create(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.lab.kubectl("create", "-f", "-", stdin=json.dumps(listing))

    def pod(self, name, share=0, node=None, gpus=0, divided_over=0, **spec):
        """A sleeping pod, which the fixture deletes."""
        container = {
            "name": "main",
            "image": self.variables["gpuwright_cuda_image"],
            "command": ["sleep", "86400"],
        }
        limits = {names.GPU_MEM: share, names.WHOLE_GPU: gpus}
        container["resources"] = {"limits": {resource: n for resource, n in limits.items() if n}}
        labels = {"test": name} | ({names.GPU_COUNT: str(divided_over)} if divided_over else {})
        placing = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": labels},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 0, **placing, **spec},
        }

    def start(self, *pods):
        self.create(*pods)
        waited = [f"pod/{pod['metadata']['name']}" for pod in pods]
        self.lab.kubectl("wait", "--for=condition=Ready", "--timeout=180s", *waited)

    def assert_pods_schedule(self, node):
        self.start(self.pod("ordinary", node=node))
        self.lab.kubectl("delete", "pod", "ordinary")

    def unhook_scheduler(self):
        self.sh("cp1", "sed -i /--config=/d /etc/kubernetes/manifests/kube-scheduler.yaml")

        def plain():
            running = self.sh("cp1", "pgrep -a kube-scheduler", check=False)
            return running and "--config" not in running

        eventually(plain, "the plain scheduler")

    def cards_in(self, pod, container="main"):
        query = ("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader")
        return self.lab.kubectl("exec", pod, "-c", container, "--", *query).stdout.split()

    def incarnations(self):
        """What changes when a daemon or a pod restarts."""
        units = "systemctl show --value -p InvocationID containerd docker kubelet"
        found = {host.name: self.sh(host.name, units) for host in self.lab.spec.hosts}
        for pod in self.get("pods", "--all-namespaces"):
            found[pod["metadata"]["uid"]] = [
                one.get("containerID") for one in pod["status"]["containerStatuses"]
            ]
        return found

    def leftovers(self):
        """What shows that gpuwright has been here."""
        kinds = "all,configmaps,secrets,serviceaccounts,namespaces,roles,rolebindings,leases,priorityclasses"
        kinds += ",networkpolicies,persistentvolumes,persistentvolumeclaims"
        objects = self.get(f"{kinds},clusterroles,clusterrolebindings", "-A", OURS)
        marks = [
            key
            for node in self.get("nodes")
            for key in (*node["metadata"]["labels"], *node["metadata"]["annotations"])
            if any(word in key for word in ("gpuwright", "aliyun", "gpushare"))
        ]
        script = """
            ls -d /var/lib/gpuwright /var/lib/gpuwright-limits
            dpkg-query -W '*nvidia-container*' nvidia-docker2 | grep '[0-9]-1'
            ctr -n k8s.io images ls -q | grep gpuwright"""
        return (
            [item["metadata"].get("generateName") or item["metadata"]["name"] for item in objects]
            + marks
            + [text for host in self.hosts if (text := self.sh(host, script, check=False))]
        )
