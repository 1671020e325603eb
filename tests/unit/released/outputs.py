"""The exit codes of the commands, and the keys and types of their JSON, one on a line."""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from gpuwright.cli import autoscale, main, options
from gpuwright.controller.autoscale.loop import Result
from gpuwright.controller.verify import run as verification
from gpuwright.controller.verify.model import Check
from tests.unit.released import sample_site

# Each is run with --json.
COMMANDS = (
    "inventory -i hosts.ini",
    "inventory -i groups.ini",
    "inventory -i bad.ini",
    "plan -i hosts.ini",
    "plan -i workers.ini",
    "plan -i hosts.ini --exit-code",
    "plan -i hosts.ini --only nothing",
    "plan --no-such-option",
    "apply -i hosts.ini",
    "apply -i hosts.ini --yes",
    "apply -i workers.ini --yes",
    "rollback -i hosts.ini --yes",
    "remove -i hosts.ini --yes",
    "verify -i hosts.ini",
    "doctor -i hosts.ini",
    "inspect -i hosts.ini",
    "why waits -i hosts.ini",
    "why runs -i hosts.ini",
    "why nobody -i hosts.ini",
    "autoscale -i pool.ini --dry-run",
    "autoscale -i pool.ini --once",
    "bundle -i hosts.ini --limit cp1 --save-needs needs.json",
    "render -i hosts.ini",
    "simulate --nodes nodes.csv --pods pods.csv",
    "migrate kernel.yaml",
    "workspace list -i hosts.ini",
    "workspace stop dev -i hosts.ini",
    "workspace stop nobody -i hosts.ini",
)
# Below these keys the content is Kubernetes objects or the user's own names.
_FREE_FORM = {"render": "items", "migrate": "settings"}
_FAILED_START = Result("gpu1", "start", False, "it did not boot")


def _checks(fleet, hosts, report):
    report.checks += [
        Check("driver", "gpu1", "passed", False, "seen"),
        Check("runtime", "gpu1", "failed", False, "seen", "runtime"),
    ]


def run(command):
    """Return the command's exit code and its standard output. Its standard input is closed."""
    out = io.StringIO()
    with (
        mock.patch.object(options.Hosts, "connect", sample_site.connect),
        mock.patch.object(verification, "verify", _checks),
        mock.patch.object(autoscale, "_autoscaler", return_value=mock.Mock(results=[_FAILED_START])),
        mock.patch.multiple(sys, argv=["gpuwright", *command.split(), "--json"], stdin=io.StringIO()),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(out),
    ):
        try:
            main.main()
        except SystemExit as end:
            return end.code or 0, out.getvalue()
    return 0, out.getvalue()


def shape(value, path, free_form=None):
    """Yield each key below ``value``, and its type unless it is null."""
    yield path
    if value is not None:
        yield f"{path} is {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from shape(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from shape(type(item)() if key == free_form else item, f"{path}.{key}")


def lines(commands=COMMANDS):
    found = set()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in sample_site.FILES.items():
            Path(name).write_text(text)
        for command in commands:
            code, text = run(command)
            found.add(f"{command}: exits with {code}")
            if text:
                found.update(shape(json.loads(text), f"{command}: $", _FREE_FORM.get(command.split()[0])))
    return found
