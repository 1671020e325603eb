"""What the commands print: results on standard output, progress on standard error."""

import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gpuwright.cli import interrupts
from gpuwright.controller.planning import text
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.verify.model import Check, Report
from gpuwright.shared import errors, progress
from gpuwright.shared.changes import Change

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_LINE_STYLES = {"== ": "bold", "! ": "yellow", "+": "green", "-": "red", "@@": "cyan"}
_STATUS_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def say(console: Console, line: str, style: str = "") -> None:
    console.print(Text(line, style), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(
    titles: Sequence[str],
    rows: Sequence[Sequence[str | None]],
    hide_if_empty: Collection[str] = (),
    right: Collection[str] = (),
    console: Console = out,
) -> None:
    """Print a table whose cells are plain text. Outside a terminal, no cell is wrapped."""
    shown = [n for n, title in enumerate(titles) if title not in hide_if_empty or any(row[n] for row in rows)]
    table = Table(box=None, pad_edge=False)
    for title in (titles[n] for n in shown):
        table.add_column(title, overflow="fold", justify="right" if title in right else "left")
    for row in rows:
        table.add_row(*(Text("".join(filter(str.isprintable, row[n] or ""))) for n in shown))
    (console if console.is_terminal else Console(stderr=console.stderr, width=10_000)).print(table)


def print_plan(console: Console, plan: Plan, whole: bool = False) -> None:
    for line in text.lines(plan, whole):
        say(
            console,
            line,
            next((style for start, style in _LINE_STYLES.items() if line.startswith(start)), ""),
        )


def print_checks(report: Report, whole: bool = True) -> None:
    """Print each check and the totals.

    With several hosts, the passed checks of each host share one line, unless ``whole`` is true.
    """
    if not whole and len({check.host for check in report.checks} - {None}) > 1:
        passed: dict[str, list[Check]] = {}
        for check in report.ordered():
            if check.status == "passed":
                passed.setdefault(check.host or "cluster", []).append(check)
        for host, checks in passed.items():
            mark = " (simulated)" * any(check.simulated for check in checks)
            say(out, f"{host}: {', '.join(check.name for check in checks)} passed{mark}")
        for check in report.ordered():
            if check.status != "passed":
                say(out, str(check), _STATUS_STYLES[check.status])
    elif out.is_terminal:
        table = Table("Host", "Check", "Result", "What was seen", box=None, pad_edge=False)
        for check in report.ordered():
            result = f"failed: {check.layer}" if check.layer else check.status
            styled = Text(result, _STATUS_STYLES[check.status]).append(
                " (simulated)" * check.simulated, "dim"
            )
            table.add_row(Text(check.host or "cluster"), check.name, styled, Text(check.detail))
        out.print(table)
    else:
        for check in report.ordered():
            say(out, str(check))
    counts = Counter(check.status for check in report.checks)
    simulated = sum(check.simulated for check in report.checks)
    tally = ", ".join(f"{counts[status]} {status}" for status in _STATUS_STYLES)  # type: ignore[index]
    say(out, f"Checks: {tally}{f' ({simulated} on simulated cards)' * bool(simulated)}.", "bold")


class Activity:
    """A display of the running tasks: spinners on a terminal, and an occasional line in a log.

    A log also gets a line for each failure, drain and reboot, and with ``whole`` for each change.
    """

    def __init__(self, whole: bool = False) -> None:
        columns = SpinnerColumn(), TextColumn("{task.fields[work]}", markup=False), TimeElapsedColumn()
        self._live = Progress(
            *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False
        )
        self._whole, self._tracker, self._showing = whole, progress.Tracker(), ExitStack()

    def __enter__(self) -> Self:
        self._showing.enter_context(
            self._live if err.is_terminal else self._tracker.logging(lambda line: say(err, line))
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._showing.close()

    @contextmanager
    def busy(self, description: str) -> Iterator[Callable[[str, str], None]]:
        """Show one task, and yield a function that prints its outcome in a given style."""
        start = time.monotonic()

        def end(outcome: str, style: str) -> None:
            if not interrupts.was_interrupted():  # After an interrupt, running tasks are expected to fail.
                say(err, f"{description}: {outcome} ({time.monotonic() - start:.0f} s)", style)

        with self._tracker.task(description) as task:
            row = self._live.add_task(description, work=task)
            try:
                yield end
            finally:
                self._live.remove_task(row)

    @contextmanager
    def change(self, change: Change) -> Iterator[None]:
        logged = self._whole or change.drains
        if logged and not err.is_terminal:
            say(err, f"{text.label(change)} ...")
        with self.busy(text.label(change)) as end:
            try:
                yield
            except Exception:
                end("failed", _STATUS_STYLES["failed"])
                raise
            if logged or err.is_terminal:
                end("done", "")

    @contextmanager
    def check(self, host: str | None, name: str) -> Iterator[Callable[[Check], None]]:
        with self.busy(f"[{host or 'cluster'}] check {name}") as end:
            yield lambda check: end("failed", _STATUS_STYLES["failed"]) if check.status == "failed" else None


@contextmanager
def waiting(description: str, if_interrupted: str = "The command did not finish.") -> Iterator[None]:
    """Show one task while the block runs. `progress.waiting_for` adds what it waits for."""
    with errors.if_interrupted(if_interrupted), Activity() as activity, activity.busy(description):
        yield
