"""`job`: run a command on a GPU, through the teams' queue."""

import io
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from gpuwright.cli import pod_options
from gpuwright.cli.pod_options import Call, Text, option, with_call
from gpuwright.shared.errors import InputError

if TYPE_CHECKING:
    from gpuwright.shared.jobs.following import JobSource, QueueSource

app = typer.Typer(no_args_is_help=True, help="Run a command on a GPU, through the teams' queue.")

Name = Annotated[str, typer.Argument(metavar="JOB")]


def _follow(call: Call, jobs: "JobSource", queue: "QueueSource", name: str, with_output: bool) -> NoReturn:
    """Follow a job to its end, and exit as it did."""
    from gpuwright.shared.jobs.following import Follower

    output = (sys.stderr if call.as_json else sys.stdout).buffer
    code = (follower := Follower(jobs, queue, name, output if with_output else None)).finish()
    if call.as_json:
        call.report(lambda: asdict(follower.status), "")
    raise typer.Exit(code)


@app.command("run")
@with_call
def _run(
    call: Call,
    command: Annotated[list[str] | None, typer.Argument(metavar="-- CMD...")] = None,
    user: pod_options.User = None,
    team: pod_options.Team = None,
    name: Annotated[Text, option("--name", "WORD", "A word for the job's name.")] = None,
    time: Annotated[Text, option("--time", "TIME", "End it after this long, such as 90m or 2d.")] = None,
    home: Annotated[bool | None, typer.Option("--home/--no-home", help="Mount the owner's home.")] = None,
    workspace: Annotated[Text, option("--workspace", "NAME", "Take this workspace's home and image.")] = None,
    workdir: Annotated[Text, option("--workdir", "DIR", "The folder to start in. Default: the home.")] = None,
    borrow: Annotated[
        bool | None,
        typer.Option("--borrow/--no-borrow", help="Let it start on a GPU that it may have to give back."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait/--no-wait", help="Show its output, and exit as it does.")
    ] = True,
    **keys: Any,
) -> None:
    """Submit a job, and follow it. The job goes on if you leave."""
    given = {**locals(), **keys}
    with call.jobs_and_queue() as (jobs, queue):
        from gpuwright.cli import workspace_input
        from gpuwright.shared.jobs.manager import Jobs
        from gpuwright.shared.jobs.request import JobRequest

        if not isinstance(jobs, Jobs):
            job, remarks = jobs.submit({"command": [], **workspace_input.keys_in(given, JobRequest)})
        elif jobs.settings.teams:
            job, remarks = jobs.submit(workspace_input.job(given, jobs.settings.profiles))
        else:
            raise InputError("Jobs run in a team's queue. Declare gpuwright_teams, and run gpuwright apply.")
        for remark in remarks:
            print(remark, file=sys.stderr)
        if wait:
            _follow(call, jobs, queue, job, with_output=True)
        call.report(lambda: asdict(jobs.status(job)), job)


@app.command("list")
@with_call
def _list(
    call: Call,
    user: Annotated[Text, option("--user", "NAME", "Only this person's.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also all finished jobs, not only the last 20.")
    ] = False,
) -> None:
    """Show the jobs that wait or run, and those that finished last."""
    with call.jobs_and_queue() as (jobs, _):
        from gpuwright.cli import output

        found = jobs.statuses(user)
    finished = [
        one.name for one in sorted(found, key=lambda one: one.ended or "") if one.exit_code is not None
    ]
    hidden = set() if everything else set(finished[:-20])
    found = [one for one in found if one.name not in hidden]
    if call.as_json:
        output.print_json({"jobs": [asdict(one) for one in found]})
    elif not found:
        print("There is no job. `gpuwright job run` submits one.")
    else:
        rows = [
            (one.name, one.user, one.team, one.in_words, one.gpu, one.node, one.command[:60], one.detail)
            for one in found
        ]
        titles = ("Name", "Owner", "Team", "State", "GPU", "Node", "Command", "Notes")
        output.print_table(titles, rows, hide_if_empty=["Notes"])


@app.command("logs")
@with_call
def _logs(
    call: Call,
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job has ended.")] = False,
) -> None:
    """Print a job's output. It stays after the job has ended."""
    with call.jobs_and_queue() as (jobs, queue):
        from gpuwright.shared.jobs.following import Follower

        kept = io.BytesIO()
        (follower := Follower(jobs, queue, name, kept if call.as_json else sys.stdout.buffer)).print_log(
            follow
        )
    if call.as_json:
        call.report(
            lambda: {"name": follower.status.name, "log": kept.getvalue().decode(errors="replace")}, ""
        )


@app.command("wait")
@with_call
def _wait(call: Call, name: Name) -> None:
    """Wait until a job has ended, and exit as it did."""
    with call.jobs_and_queue() as (jobs, queue):
        _follow(call, jobs, queue, name, with_output=False)


@app.command("cancel")
@with_call
def _cancel(call: Call, name: Name) -> None:
    """End a job that waits or runs. Its log stays."""
    with call.jobs_and_queue() as (jobs, queue):
        from gpuwright.shared.jobs.following import Follower

        jobs.cancel(name)
        ended = Follower(jobs, queue, name, None).until_ended()
    call.report(lambda: asdict(ended), f"{ended.name}: {ended.in_words}. It holds no GPU.")
