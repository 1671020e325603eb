"""What the commands print: results on standard output, progress on standard error."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gpuwright.plan import text
from gpuwright.plan.model import Change, Plan
from gpuwright.verify.model import Check, Report

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_LINE_STYLES = {"== ": "bold", "! ": "yellow", "+": "green", "-": "red", "@@": "cyan"}
_STATUS_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


def say(console: Console, line: str, style: str = "") -> None:
    console.print(Text(line, style), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_plan(console: Console, plan: Plan) -> None:
    for line in text.lines(plan):
        say(
            console,
            line,
            next((style for start, style in _LINE_STYLES.items() if line.startswith(start)), ""),
        )


def print_checks(report: Report) -> None:
    if out.is_terminal:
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
    """A line for each thing that ends, and on a terminal a spinner for each host that is busy."""

    def __init__(self) -> None:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._live = Progress(
            *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self._live.stop()

    @contextmanager
    def busy(self, description: str) -> Iterator[Callable[[str, str], None]]:
        task, start = self._live.add_task(description), time.monotonic()
        try:
            yield lambda outcome, style: say(
                err, f"{description}: {outcome} ({time.monotonic() - start:.0f} s)", style
            )
        finally:
            self._live.remove_task(task)

    @contextmanager
    def change(self, change: Change) -> Iterator[None]:
        description = f"[{change.host or 'cluster'}] {change.summary}"
        if not err.is_terminal:
            say(err, f"{description} ...")
        with self.busy(description) as end:
            try:
                yield
            except BaseException:
                end("failed", _STATUS_STYLES["failed"])
                raise
            end("done", "")

    @contextmanager
    def check(self, host: str | None, name: str) -> Iterator[Callable[[Check], None]]:
        with self.busy(f"[{host or 'cluster'}] check {name}") as end:
            yield lambda check: end(
                check.status, "" if check.status == "passed" else _STATUS_STYLES[check.status]
            )
