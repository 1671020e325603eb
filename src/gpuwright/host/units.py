"""What systemd knows about a daemon."""

from __future__ import annotations

import re
import shlex

from gpuwright.host.system import Json, Process, read_text, run

_START = ("ExecStart", "Environment", "EnvironmentFiles")
_RELATED = ("FragmentPath", "DropInPaths", "KillMode", "RequiredBy", "BoundBy", "ConsistsOf")


def unit_of(process: Process) -> str | None:
    match = re.search(r"(?m)/([^/\n]+\.service)$", read_text(f"/proc/{process.pid}/cgroup"))
    return match.group(1) if match else None


def properties(unit: str, *names: str) -> dict[str, str]:
    """Return the unit's properties. The values of one that is listed several times are joined as lines."""
    found: dict[str, list[str]] = {}
    for line in run(["systemctl", "show", "--property", ",".join(names), unit]).out.splitlines():
        name, _, value = line.partition("=")
        found.setdefault(name, []).append(value)
    return {name: "\n".join(values) for name, values in found.items()}


def describe(unit: str | None) -> Json:
    shown = properties(unit, *_START, *_RELATED) if unit else {}

    def words(*names: str) -> list[str]:
        return " ".join(shown.get(name, "") for name in names).split()

    unit_files = words("FragmentPath", "DropInPaths")
    return {
        "kill_mode": shown.get("KillMode", ""),
        # Units that systemd restarts along with this one.
        "dependants": words("RequiredBy", "BoundBy", "ConsistsOf"),
        "next_argv": _expanded(shown)[0],
        "flag_files": [
            path for path in unit_files if re.search("(?m)^(ExecStart|Environment)=", read_text(path))
        ]
        + [path for path in _variable_files(shown) if read_text(path)],
    }


def next_start(unit: str) -> tuple[list[str], dict[str, str]]:
    """Return the command line and the variables of the unit's next start. An edit may have changed them."""
    return _expanded(properties(unit, *_START))


def _variable_files(shown: dict[str, str]) -> list[str]:
    return [value.rpartition(" (")[0] for value in shown.get("EnvironmentFiles", "").splitlines()]


def _expanded(shown: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    command = re.search(r"argv\[\]=(.*?) ; ignore_errors", shown.get("ExecStart", ""))
    try:
        assignments = shlex.split(shown.get("Environment", ""))
        for path in _variable_files(shown):
            assignments += [
                " ".join(shlex.split(line, comments=True))
                for line in read_text(path).replace("\\\n", " ").splitlines()
            ]
    except ValueError:
        return [], {}
    known = dict(assignment.partition("=")[::2] for assignment in assignments)
    text = command.group(1) if command else ""
    return re.sub(r"\$\{?(\w+)\}?", lambda found: known.get(found.group(1), ""), text).split(), known
