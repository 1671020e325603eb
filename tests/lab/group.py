"""Three teams on the lab, and a stopwatch for their pods that shares no code with the queue."""

import contextlib
import json
import subprocess
import threading
import time
from collections import Counter
from types import SimpleNamespace

from gpuwright.shared import names
from tests.lab.site import run

SMITH = "=J.Smith@example.org"
DATASET = "/srv/digits"


class Group:
    def __init__(self, site):
        self.site, self.key = site, site.folder / "ann"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(self.key))
        site.set(
            teams={
                "vision": {"members": ["ann", "bob"], "gpu_mem": 14, "gpu_mem_per_member": 8},
                "speech": {"members": ["cat"], "gpu_mem": 14},
                "robots": {"members": [SMITH], "gpu_mem": 14},
            },
            people={"ann": {"keys": [self.key.with_suffix(".pub").read_text()]}},
            datasets={"digits": {"host_path": DATASET, "teams": ["vision"]}},
            profiles={"small": {"kind": "ssh", "gpu_mem": 4}},
            job_grace=5,
        )
        for host in ("gpu1", "gpu2"):
            site.sh(host, f"mkdir -p -m 777 {DATASET}; echo ten digits > {DATASET}/README")

    def __call__(self, *arguments, command=(), **options):
        tail = ("--", *command) if command else ()
        return run("gpuwright", *arguments, "-i", self.site.inventory, *tail, **options)

    def apply(self):
        return self.site.json("apply", "--yes", "--skip-tensorflow")

    def create_in(self, team, pod):
        self.site.create({**pod, "metadata": {**pod["metadata"], "namespace": f"team-{team}"}})

    def submit(self, user, *options, script):
        arguments = ("job", "run", f"--user={user}", "--no-wait", "--no-home", *options)
        return self(*arguments, command=["sh", "-c", script]).stdout.strip()

    def jobs(self, *wanted):
        found = {one["name"]: one for one in self.site.json("job", "list")["jobs"]}
        return [found[name] for name in wanted]

    def running(self, team):
        found = self.site.get("pods", "-n", f"team-{team}", "--field-selector=status.phase=Running")
        return {pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]}

    @contextlib.contextmanager
    def stopwatch(self):
        """Time each pod of a team from its bind to its end, by when kubectl's watch reports those."""
        result, since = SimpleNamespace(gib_hours=Counter(), ended=""), {}
        limits = "{.object.spec.containers[0].resources.limits}"
        fields = (
            "{.type}",
            "{.object.metadata.uid}",
            "{.object.metadata.namespace}",
            "{.object.spec.nodeName}",
            "{.object.status.phase}",
            limits,
        )
        options = (
            "get",
            "pods",
            "-A",
            "--watch",
            "--output-watch-events",
            f'-ojsonpath={"|".join(fields)}{{"\\n"}}',
        )

        def follow(lines):
            for change, uid, space, node, phase, asks in (line.split("|") for line in lines):
                amounts = json.loads(asks.strip() or "{}")
                gib = int(amounts.get(names.GPU_MEM, 0)) + 14 * int(amounts.get(names.WHOLE_GPU, 0))
                if change == "DELETED" or phase in ("Succeeded", "Failed"):
                    if uid in since:
                        result.gib_hours[space.removeprefix("team-")] += (
                            gib * (time.time() - since.pop(uid)) / 3600
                        )
                elif node and space.startswith("team-"):
                    since.setdefault(uid, time.time())

        with subprocess.Popen(
            self.site.lab.kubectl_command(*options), stdout=subprocess.PIPE, text=True
        ) as watch:
            threading.Thread(target=follow, args=[watch.stdout], daemon=True).start()
            try:
                yield result
            finally:
                watch.terminate()
        assert not since
        result.ended = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

    def clear(self):
        clear_teams(self.site)
        for host in ("gpu1", "gpu2"):
            self.site.sh(host, f"rm -rf {DATASET}")


def clear_teams(site):
    """What a failed test has left is shown before it goes. The next `apply` takes the quotas out."""
    kubectl, queue = site.lab.kubectl, ("-n", "kube-system", f"deployment/{names.QUEUE}")
    print(kubectl("get", "jobs,pods", "-A", "-o", "wide", "-l", names.USER).stdout)
    for service in (names.QUEUE, names.PORTAL):
        print(kubectl("logs", "-n", "kube-system", f"deployment/{service}", "--tail=40", check=False).stdout)
    spaces = [f"team-{team}" for team in ("vision", "speech", "robots")]
    for space in spaces:
        kubectl("delete", "jobs,deployments,pods", "--all", "--force", "--grace-period=0", "-n", space)
    kubectl("delete", *queue, "--ignore-not-found")
    kubectl("delete", "namespaces", *spaces, "--ignore-not-found")
    kubectl("delete", "-n", "kube-system", f"pvc/{names.QUEUE}", f"pv/{names.QUEUE}", "--ignore-not-found")
    if volumes := [one for one in kubectl("get", "pv", "-o", "name").stdout.split() if ".team-" in one]:
        kubectl("delete", *volumes)
    for host in site.hosts:
        site.sh(host, f"cd /var/lib/gpuwright-homes && rm -rf team-* kube-system/{names.QUEUE}", check=False)
