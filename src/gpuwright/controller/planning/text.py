"""A plan as text. Hosts with the same change share one entry."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.short_diff import shorten
from gpuwright.shared.changes import Change, Disruption, Note

# The most changes under one heading.
_JOINED = 3


def lines(plan: Plan, whole: bool = False) -> Iterator[str]:
    """Yield the changes, the notes and a summary. ``whole`` gives every diff in full."""
    yield from changes(plan.changes, whole)
    yield from notes(plan.notes)
    shortened = not whole and any(change.diff for change in plan.changes)
    yield summary_of(plan) + " --diff shows every line." * shortened


def changes(planned: Sequence[Change], whole: bool = False) -> Iterator[str]:
    """Yield the entries. A few with the same step, hosts and disruption, and no warning, share a heading."""
    entries: dict[tuple[str, Disruption, str, tuple[str, ...]], list[str]] = {}
    for change in planned:
        diff = change.diff.splitlines() if whole else shorten(change.diff)
        body = (*(f"! {warning}" for warning in change.cautions), *diff)
        key = (change.step, change.disruption, change.summary, body)
        entries.setdefault(key, []).append(change.host or "cluster")
    warned = {key for key in entries if any(line.startswith("! ") for line in key[3])}
    for (step, disruption, hosts, warns), group in groupby(
        entries, lambda key: (key[0], key[1], entries[key], key in warned)
    ):
        keys = list(group)
        for joined in [[key] for key in keys] if whole or warns or len(keys) > _JOINED else [keys]:
            summary = "; ".join(key[2] for key in joined)
            yield f"== {step} on {', '.join(hosts)}: {summary} (disruption: {disruption})"
            yield from (line for key in joined for line in key[3])
            yield from [""] * whole


def notes(given: Sequence[Note]) -> Iterator[str]:
    """Yield a line for each note. Hosts with the same one share it."""
    places: dict[str, list[str]] = {}
    for note in given:
        places.setdefault(note.text, []).extend([note.host] if note.host else [])
    for text, hosts in places.items():
        yield f"! {', '.join(dict.fromkeys(hosts))}: {text}" if hosts else f"! {text}"


def label(change: Change) -> str:
    """Name a change in a line about progress."""
    return f"[{change.host or 'cluster'}] {change.summary}"


def summary_of(plan: Plan) -> str:
    if not plan.changes:
        return "Nothing to change."
    counts = {kind: sum(change.disruption == kind for change in plan.changes) for kind in Disruption}
    disruptions = [
        count(number, kind) for kind, number in counts.items() if number and kind != Disruption.NONE
    ]
    summary = f"Plan: {count(len(plan.changes), 'change')}, with {', '.join(disruptions) or 'no disruption'}."
    return summary + f" The rest ({', '.join(plan.later)}) is planned once this is done." * bool(plan.later)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
