"""Images and test containers, under containerd or Docker."""

from __future__ import annotations

import contextlib
import json
import os

from gpuwright.host import files, journal, rancher
from gpuwright.host.system import Json, must, run

_PIN = "io.cri-containerd.pinned"


def _client(runtime: Json) -> list[str]:
    if runtime["kind"] == "docker":
        return ["docker", "-H", runtime["address"]]
    address = runtime["address"]
    return [*rancher.client("ctr", address), "--address", address, "--namespace", "k8s.io"]


def default_runtime(address: str) -> str | None:
    """Return a running containerd's default runtime, which may differ from the one now in its file."""
    info = [*rancher.client("crictl", address), "--runtime-endpoint", f"unix://{address}", "info"]
    with contextlib.suppress(ValueError, KeyError):
        return str(json.loads(run(info, timeout=15).out)["config"]["containerd"]["defaultRuntimeName"])
    return None


def images(runtime: Json, repository: str) -> list[str]:
    """Return the runtime's image references under ``repository``."""
    return [name for name in all_images(runtime) if name.startswith(f"{repository}:")]


def all_images(runtime: Json) -> list[str]:
    docker = runtime["kind"] == "docker"
    listing = ["images", "--format", "{{.Repository}}:{{.Tag}}"] if docker else ["images", "ls", "-q"]
    return run(_client(runtime) + listing).out.split()


def inbox(request: Json) -> Json:
    """Return a path for an upload, where no other user can replace the file before it is loaded."""
    return {"path": os.path.join(journal.folder("inbox"), "image.tar")}


def load_image(request: Json) -> Json:
    """Load an uploaded image archive.

    Under containerd, pin the image against garbage collection, and unpin gpuwright's earlier images.
    """
    runtime, reference, path = request["runtime"], request["reference"], request["path"]
    client = _client(runtime)
    try:
        if runtime["kind"] == "docker":
            must([*client, "load", "--input", path], timeout=900)
            return {}
        if "unit" in runtime:  # containerd may not be running on a host that has not joined yet.
            must(["systemctl", "start", runtime["unit"]])
        must([*client, "images", "import", path], timeout=900)
    finally:
        files.discard(path)
    for name in images(runtime, reference.rpartition(":")[0]) if request.get("ours", True) else [reference]:
        must([*client, "images", "label", name, f"{_PIN}={'pinned' if name == reference else ''}"])
    return {}


def unload_images(request: Json) -> Json:
    """Delete images that gpuwright loaded. Pin its remaining images, because one of them is in use again."""
    runtime, references = request["runtime"], request["references"]
    client = _client(runtime)
    if runtime["kind"] == "docker":
        must([*client, "rmi", "--force", *references])
        return {}
    # The CRI plugin gives each image a second name, its id, which would keep the content alive.
    rows = [line.split() for line in must([*client, "images", "ls"]).splitlines()]
    digests = {row[2] for row in rows if row[0] in references}
    must([*client, "images", "rm", *(row[0] for row in rows if row[2] in digests)])
    for name in images(runtime, references[0].rpartition(":")[0]) if request.get("ours", True) else ():
        must([*client, "images", "label", name, f"{_PIN}=pinned"])
    return {}


def docker_run(request: Json) -> Json:
    """Run one container until it exits, and always remove it afterwards."""
    client, name = _client(request["runtime"]), f"gpuwright-verify-{os.urandom(4).hex()}"
    try:
        result = run(
            [*client, "run", "--rm", "--name", name, *request["arguments"]], timeout=request["timeout"]
        )
    finally:
        run([*client, "rm", "--force", name])
    return result._asdict()
