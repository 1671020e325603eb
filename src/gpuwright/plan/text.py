"""A plan as text. Hosts with the same change share one entry."""

from collections.abc import Iterator

from gpuwright.plan.model import Disruption, Plan


def lines(plan: Plan) -> Iterator[str]:
    entries: dict[tuple[str, str, Disruption, str, tuple[str, ...]], list[str]] = {}
    for change in plan.changes:
        key = (change.step, change.summary, change.disruption, change.diff, tuple(change.cautions))
        entries.setdefault(key, []).append(change.host or "cluster")
    for (step, summary, disruption, diff, warnings), hosts in entries.items():
        yield f"== {step} on {', '.join(hosts)}: {summary} (disruption: {disruption})"
        yield from (f"! {warning}" for warning in warnings)
        yield from diff.splitlines()
        yield ""
    for note in plan.notes:
        yield f"! {note.host}: {note.text}" if note.host else f"! {note.text}"
    yield summary_of(plan)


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
