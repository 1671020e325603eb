"""The demo's teams, and some work for them."""

import os
import sys
from pathlib import Path

import yaml

from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.config.inventory import reader
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.lab import Lab
from gpuwright.shared import errors
from gpuwright.shared.jobs.manager import Jobs
from gpuwright.shared.jobs.queue_client import QueueClient
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.polling import poll
from gpuwright.shared.workspaces.directory import Directory
from gpuwright.shared.workspaces.workspace_settings import Workspace

SETTINGS = {
    "gpuwright_teams": {
        "vision": {"members": ["ann", "bob"], "gpu_mem": 14},
        "speech": {"members": ["cat"], "gpu_mem": 4, "borrow": False},
    }
}
# Allocates that many MiB on its GPU, and keeps them.
_HOLD = """\
import sys, time
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, context, size = CDLL("libcuda.so.1"), c_void_p(), c_size_t(int(sys.argv[1]) << 20)
error = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0) or cuda.cuCtxSetCurrent(context)
if error := error or cuda.cuMemAlloc_v2(byref(c_void_p()), size):
    sys.exit(f"CUDA error {error}")
print(f"Holding {sys.argv[1]} MiB.")
time.sleep(2**31)
"""
# Each job's owner, name, booked GiB and used MiB. The last is over its team's quota, so it waits.
_JOBS = (("bob", "resnet", 4, 2560), ("cat", "whisper", 3, 512), ("cat", "sweep", 3, 512))


def declare(inventory: Path) -> None:
    (inventory.parent / "group_vars").mkdir(exist_ok=True)
    (inventory.parent / "group_vars/all.yml").write_text(yaml.safe_dump(SETTINGS))


def start_work(lab: Lab) -> None:
    """Start a notebook and some jobs, and wait until their use of the cards has been measured."""
    print(f"Starting a notebook and {len(_JOBS)} jobs for two teams ...", file=sys.stderr)
    cluster = Cluster.through_kubectl("the lab", ["--kubeconfig", str(lab.kubeconfig)])
    os.environ["PATH"] = f"{lab.kubectl_path.parent}{os.pathsep}{os.environ['PATH']}"
    settings = defaults_of(reader.load([str(lab.inventory)]).inventory.settings)
    directory, jobs, queue = Directory(cluster, settings), Jobs(cluster, settings), QueueClient(cluster)
    if not directory.namespaces_of("ann"):
        directory.create("ann", Workspace(kind="jupyter", user="ann"), (), wait=False)
    for user, name, gib, mib in () if any(one.exit_code is None for one in jobs.statuses()) else _JOBS:
        command = ("python3", "-c", _HOLD, str(mib))
        jobs.submit(JobRequest(command=command, user=user, name=name, gpu_mem=gib, home=False))

    def is_measured() -> bool | None:
        rows = queue.usage("team", 0, None, None)["rows"]
        return any(row["team"] and row["used_gib_hours"] for row in rows) or None

    with errors.if_interrupted("The lab is set up, and the jobs are starting."):
        if not poll(is_measured, 180):
            raise errors.GpuwrightError("No use of a card was measured. `gpuwright job list` shows the jobs.")
