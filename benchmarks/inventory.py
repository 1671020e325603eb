"""Times the reading of an inventory with many hosts, with many workspaces, and with both."""

import argparse
import base64
import tempfile
import time
import tracemalloc
from pathlib import Path

import yaml

from gpuwright.controller.config.inventory import reader


def write(folder: Path, hosts: int, workspaces: int) -> str:
    """Each host has a variable of its own. Each workspace has a key, and an image that is a template."""
    (folder / "group_vars").mkdir(parents=True)
    lines = [f"gpu{n} ansible_host=10.0.{n // 250}.{n % 250 + 1}" for n in range(hosts)]
    (folder / "hosts.ini").write_text("\n".join(["[control_plane]", "cp1", "[gpu]", *lines]))
    declared = {
        f"w{n}": {"kind": "ssh", "gpu_mem": 2, "image": "{{ registry }}/cuda:12", "keys": [key(n)]}
        for n in range(workspaces)
    }
    variables = {"registry": "registry.invalid", "gpuwright_workspaces": declared}
    (folder / "group_vars/all.yml").write_text(yaml.safe_dump(variables))
    return str(folder / "hosts.ini")


def key(number: int) -> str:
    body = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + number.to_bytes(32)
    return f"ssh-ed25519 {base64.b64encode(body).decode()}"


def seconds(path: str) -> float:
    began = time.process_time()
    reader.load([path])
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--workspaces", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    sizes = [(flags.hosts, 0), (1, flags.workspaces), (flags.hosts, flags.workspaces)]
    with tempfile.TemporaryDirectory() as folder:
        paths = [write(Path(folder, str(n)), *size) for n, size in enumerate(sizes)]
        rounds = [[seconds(path) for path in paths] for _ in range(flags.rounds)]
        best = [min(times) for times in zip(*rounds, strict=True)]
        for (hosts, workspaces), path, cost in zip(sizes, paths, best, strict=True):
            tracemalloc.start()
            reader.load([path])
            peak = tracemalloc.get_traced_memory()[1] >> 20
            tracemalloc.stop()
            print(f"{hosts} hosts and {workspaces} workspaces: {cost:.2f} s of CPU time, at most {peak} MiB")
    print(f"Both together take {best[2] / (best[0] + best[1]):.2f} times the sum of the two alone.")


if __name__ == "__main__":
    main()
