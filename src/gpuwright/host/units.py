"""What systemd knows about a daemon."""

from __future__ import annotations

import re
import shlex

from gpuwright.host.system import Json, Process, read_text, run

_PROPERTIES = (
    "ExecStart,Environment,EnvironmentFiles,FragmentPath,DropInPaths,KillMode,RequiredBy,BoundBy,ConsistsOf"
)


def unit_of(process: Process) -> str | None:
    match = re.search(r"(?m)/([^/\n]+\.service)$", read_text(f"/proc/{process.pid}/cgroup"))
    return match.group(1) if match else None


def describe(unit: str | None) -> Json:
    shown = run(["systemctl", "show", "--property", _PROPERTIES, unit]).out if unit else ""

    def values(*names: str) -> list[str]:
        return [line.partition("=")[2] for line in shown.splitlines() if line.partition("=")[0] in names]

    variable_files = [value.rpartition(" (")[0] for value in values("EnvironmentFiles")]
    unit_files = " ".join(values("FragmentPath", "DropInPaths")).split()
    return {
        "kill_mode": "".join(values("KillMode")),
        # Units that systemd restarts along with this one.
        "dependants": " ".join(values("RequiredBy", "BoundBy", "ConsistsOf")).split(),
        "next_argv": _expanded("".join(values("ExecStart")), " ".join(values("Environment")), variable_files),
        "flag_files": [
            path for path in unit_files if re.search("(?m)^(ExecStart|Environment)=", read_text(path))
        ]
        + [path for path in variable_files if read_text(path)],
    }


def _expanded(start: str, variables: str, variable_files: list[str]) -> list[str]:
    """Return the command line of the unit's next start. After an edit, it may differ from the running one."""
    command = re.search(r"argv\[\]=(.*?) ; ignore_errors", start)
    try:
        assignments = shlex.split(variables)
        for path in variable_files:
            assignments += [
                " ".join(shlex.split(line, comments=True))
                for line in read_text(path).replace("\\\n", " ").splitlines()
            ]
    except ValueError:
        return []
    known = dict(assignment.partition("=")[::2] for assignment in assignments)
    text = command.group(1) if command else ""
    return re.sub(r"\$\{?(\w+)\}?", lambda found: known.get(found.group(1), ""), text).split()
