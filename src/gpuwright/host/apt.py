"""apt: its sources and packages as they are, and fetching from one source alone."""

from __future__ import annotations

import glob
import os
import re
import tempfile
import time

from gpuwright.host import files, workloads
from gpuwright.host.system import Failure, Json, must, run, tail


def packages(names: list[str]) -> Json:
    """The version of each of these that is fully installed, and whether it is on hold."""
    listing = run(["dpkg-query", "-W", "-f", "${Package}\t${Version}\t${db:Status-Abbrev}\n", *names]).out
    rows = [line.split("\t") for line in listing.splitlines()]
    return {
        name: {"version": version, "held": state[0] == "h"}
        for name, version, state in rows
        if state[1] == "i"
    }


def source_files() -> list[str]:
    folder = "/etc/apt/sources.list.d"
    return [
        "/etc/apt/sources.list",
        *sorted(glob.glob(f"{folder}/*.list") + glob.glob(f"{folder}/*.sources")),
    ]


def keyrings(source: bytes) -> list[str]:
    """The key files that a source file names."""
    return re.findall(r"(?i)signed-by[=:]\s*(/[^\s\],]+)", source.decode(errors="replace"))


def download(request: Json) -> Json:
    """Fetch a small file the way apt would, so that its proxy and credentials apply."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "download")
        helper = ["/usr/lib/apt/apt-helper", "-o", "APT::Sandbox::User=root", "download-file"]
        result = run([*helper, request["url"], path], timeout=180)
        if result.code != 0:
            raise Failure(f"cannot download {request['url']}: {tail(result.err, 3)}")
        return {"content": files.encode(files.read(path))}


def refresh(request: Json) -> Json:
    """Update the package list of one source file, and check that it offers what is wanted.

    The other sources are left out, so that a dead one of somebody else's does not stop the run.
    """
    only = ["-o", f"Dir::Etc::sourcelist={request['source']}", "-o", "Dir::Etc::sourceparts=-"]
    strict = ["-o", "APT::Get::List-Cleanup=0", "-o", "APT::Update::Error-Mode=any"]
    result = run(["apt-get", "update", "-qq", *only, *strict], timeout=300)
    if result.code != 0:
        raise Failure(f"apt cannot use {request['source']}: {tail(result.text, 5)}")
    # This reads all sources, so it also fails where ours conflicts with another.
    listing = must(["apt-cache", "madison", *request["packages"]], timeout=120)
    offered = [[field.strip() for field in line.split("|")[:2]] for line in listing.splitlines()]
    for name, version in request["packages"].items():
        if [name, version] not in offered:
            others = ", ".join(row[1] for row in offered if row[0] == name)[:200] or "none"
            raise Failure(f"{request['source']} offers no {name} {version}. Its versions: {others}.")
    return {}


def check_purge(request: Json) -> Json:
    """Fail if another package needs these, or if a container still runs on the runtime that is among them."""
    must(["dpkg", "--dry-run", "--purge", *request["packages"]])
    # Before 2.14, nvidia-docker2 owned this file, and dpkg remembers that across upgrades.
    if "/etc/docker/daemon.json" in run(["dpkg-query", "-W", "-f", "${Conffiles}", *request["packages"]]).out:
        raise Failure(
            "purging nvidia-docker2 would delete /etc/docker/daemon.json. "
            "Run `apt-get remove nvidia-docker2` there, then this again."
        )
    deadline = time.monotonic() + 60  # Pods that were just deleted take a moment to go.
    while request["runtime"] and (
        users := [one["name"] for one in workloads.containers() if one["nvidia_runtime"]]
    ):
        if time.monotonic() > deadline:
            raise Failure(
                f"the toolkit's packages stay, because the nvidia runtime started {', '.join(users[:5])}."
            )
        time.sleep(1)
    return {}
