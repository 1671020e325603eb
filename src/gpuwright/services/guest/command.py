"""The command `gpuwright` inside a workspace. It runs jobs as the workspace's owner, through the portal."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from gpuwright.shared import guest, names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.jobs.following import Follower
from gpuwright.shared.portal_client import PortalClient

_TEXT_KEYS = (
    "gpu-mem gpu-count gpu-percent gpus gpu-model image cpu memory cpu-limit memory-limit node profile"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuwright", description="Run jobs with this workspace's home.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("queue", help="Show which jobs wait, and why.").set_defaults(action="queue")
    actions = commands.add_parser("job", help="Run and follow jobs.").add_subparsers(
        dest="action", required=True
    )
    run = actions.add_parser("run", help="Submit a job, and follow it.", argument_default=argparse.SUPPRESS)
    for key in (*_TEXT_KEYS.split(), "name", "time", "workdir"):
        run.add_argument(f"--{key}")
    for key in ("home", "borrow", "wait", "on-demand", "entrypoint"):
        run.add_argument(f"--{key}", action=argparse.BooleanOptionalAction)
    run.add_argument("--env", action="append", metavar="NAME[=VALUE]")
    run.add_argument("words", nargs="+", metavar="CMD")
    actions.add_parser("list", help="Show your jobs.")
    for name, text in (
        ("logs", "Print a job's output."),
        ("wait", "Wait for a job."),
        ("cancel", "End a job."),
    ):
        actions.add_parser(name, help=text).add_argument("job")
    actions.choices["logs"].add_argument("-f", "--follow", action="store_true")
    return parser


def _run(portal: PortalClient, keys: dict[str, Any]) -> int:
    wait, here = keys.pop("wait", True), Path.cwd()
    keys |= {"command": keys.pop("words"), "env": dict(map(guest.variable, keys.get("env", ())))}
    if here.is_relative_to(Path.home()) and keys.get("home", True):
        keys.setdefault("workdir", str(here.relative_to(Path.home())))
    elif here.parts[1:2] in (("team",), ("data",)):
        keys.setdefault("workdir", str(here))
    name, _ = portal.submit(keys)
    if not wait:
        print(name)
        return 0
    return Follower(portal, portal, name, sys.stdout.buffer).finish()


def _carry_out(portal: PortalClient, given: dict[str, Any]) -> int:
    del given["command"]
    match given.pop("action"):
        case "run":
            return _run(portal, given)
        case "wait":
            return Follower(portal, portal, given["job"], None).finish()
        case "logs":
            Follower(portal, portal, given["job"], sys.stdout.buffer).print_log(given["follow"])
        case "cancel":
            portal.cancel(given["job"])
            Follower(portal, portal, given["job"], None).finish()
        case "list":
            for job in portal.statuses():
                print(job.name, job.in_words, job.gpu, job.command[:60], sep="\t")
        case "queue":
            for one in portal.overview()["waiting"]:
                print(one["position"], one["name"], one["team"], one["gpu"], one["reason"], sep="\t")
    return 0


def main(arguments: list[str]) -> int:
    given = vars(_parser().parse_args(arguments))
    try:
        if not (token := os.environ.get(guest.TOKEN_VARIABLE)):
            raise InputError(
                "This workspace cannot run jobs. It needs an owner, and the site needs the portal."
            )
        url = f"http://{names.PORTAL_INSIDE}.kube-system"
        return _carry_out(PortalClient(url, f"{os.environ[guest.NAME_VARIABLE]}:{token}"), given)
    except GpuwrightError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        print("", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return 130
