"""The commands that are timed. A run that fails, or that changes what it should not, stops the benchmark."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from gpuwright.controller.planning.survey import KEYRING, NVIDIA_DOCKER2, TOOLKIT_PACKAGES
from gpuwright.lab.system import run, tail
from gpuwright.shared import pins
from gpuwright.shared.errors import GpuwrightError
from light_fleet.hosts import FOLDER, Hosts, Parts

Engine = Literal["baseline", "pyinfra", "ansible"]

GPUWRIGHT = (sys.executable, "-m", "gpuwright")
_PLAYBOOKS = {
    "baseline": Path(__file__).with_name("baseline.yml"),
    "ansible": Path(__file__).resolve().parents[2] / "playbooks/site.yml",
}
_END_STATE = f"""
dpkg-query -W '*nvidia*'
cd /etc/apt/sources.list.d; stat -c '%n %a %U' * {KEYRING} /etc/docker/daemon.json; cat *
sha256sum {KEYRING}
python3 -m json.tool --sort-keys /etc/docker/daemon.json
docker info --format '{{{{.DefaultRuntime}}}} {{{{json .Runtimes}}}}'
"""


class Cost(NamedTuple):
    """The cost of one run. The memory is the peak of the largest process on the controller."""

    seconds: float
    mib: float


def timed(command: Sequence[str], code: int = 0, **environment: str) -> tuple[Cost, str]:
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=FOLDER,
            env=os.environ | environment,
        )
        _, status, usage = os.wait4(process.pid, 0)
        cost = Cost(time.monotonic() - started, usage.ru_maxrss / 1024)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode != code:
        raise GpuwrightError(
            f"`{shlex.join(command)[:200]}` exited with {process.returncode}:\n{tail(output)}"
        )
    return cost, output


@dataclass
class Contenders:
    """The commands that are compared. Each run starts with no connection open."""

    hosts: Hosts
    parts: Parts

    def floor(self, names: Sequence[str]) -> Cost:
        starts = [f'{shlex.join(self.hosts.ssh(name, "python3 -c pass"))} & set -- "$@" $!' for name in names]
        return timed(["sh", "-ec", "\n".join([*starts, "for job; do wait $job; done"])])[0]

    def run(self, engine: Engine, names: Sequence[str], *, fresh: bool = False, plan: bool = False) -> Cost:
        """Time one run of an engine. With ``fresh``, every host must change. Otherwise none may."""
        inventory = str(self.hosts.inventory(names))
        if engine == "pyinfra":
            verb = ["plan"] if plan else ["apply", "--yes"]
            cost, output = timed([*GPUWRIGHT, *verb, "-i", inventory])
            summary = re.search(r"(?m)^Made \d+ changes: (.*)\.$", output)
            changed = summary.group(1).split(", ") if summary else []
            complete = summary is not None or "Nothing to change." in output
        else:
            cost, output = self._playbook(engine, names, "-i", inventory, *["--check", "--diff"] * plan)
            recap = dict(re.findall(r"(?m)^(gpu\d+) +: ok=\d+ +changed=(\d+)", output))
            changed, complete = [name for name in recap if recap[name] != "0"], recap.keys() == set(names)
        if not complete or set(changed) != set(names if fresh else ()):
            raise GpuwrightError(f"{engine} changed {len(changed)} of {len(names)} hosts:\n{tail(output)}")
        return cost

    def _playbook(self, engine: Engine, names: Sequence[str], *options: str) -> tuple[Cost, str]:
        packages = [f"{name}={pins.TOOLKIT_VERSION}" for name in TOOLKIT_PACKAGES]
        variables = {
            "packages": [*packages, f"{NVIDIA_DOCKER2}={pins.NVIDIA_DOCKER2_VERSION}"],
            "key_digest": hashlib.sha256((self.parts.repository / "gpgkey").read_bytes()).hexdigest(),
        }
        command = [sys.executable, "-m", "ansible", "playbook", str(_PLAYBOOKS[engine]), *options]
        command += ["--forks", str(len(names)), *["-e", json.dumps(variables)] * (engine == "baseline")]
        config, sockets = FOLDER / "playbooks.cfg", FOLDER / "ansible/cp"
        config.write_text(f"[defaults]\nhome={sockets.parent}\n[connection]\npipelining=true\n")
        try:
            return timed(command, ANSIBLE_CONFIG=str(config), ANSIBLE_SSH_CONTROL_PATH_DIR=str(sockets))
        finally:
            for path in sockets.glob("*"):
                run("ssh", "-F", "none", "-S", path, "-O", "exit", "master", check=False)

    def with_dead_host(self, names: Sequence[str], port: int) -> Cost:
        inventory = str(self.hosts.inventory(names, port))
        cost, output = timed([*GPUWRIGHT, "apply", "--yes", "-i", inventory], GpuwrightError.exit_code)
        if "Nothing to change." not in output or "Left out: dead." not in output:
            raise GpuwrightError(
                f"The run should skip only the dead host, and change nothing:\n{tail(output)}"
            )
        return cost

    def end_state(self, names: Sequence[str]) -> str:
        """Return the state that all hosts must share: packages, apt source and key, daemon.json, runtimes."""
        states = set(self.hosts.ask(names, _END_STATE).values())
        if len(states) > 1:
            raise GpuwrightError("The hosts differ:\n" + "\n".join(states))
        return states.pop()
