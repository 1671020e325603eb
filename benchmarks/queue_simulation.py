"""Replays seeded jobs through the queue's own code, beside first-come-first-served and fixed quotas.

Time moves in rounds of five minutes. A job that gives way loses all its work, and starts again later.
"""

import argparse
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, to_annotation
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.shares import Share
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.teams.board import Board, cards_for
from gpuwright.shared.teams.order import HALF_LIFE_SECONDS, Entry, Member, Past
from gpuwright.shared.teams.ownership import namespace_of
from gpuwright.shared.teams.queue import Decision, Start, decide
from gpuwright.shared.teams.quota import Quotas
from gpuwright.shared.teams.rules import Rules, TeamRule

ROUND, HOUR, DAY = 300, 3600, 86400
NODES, CARDS, CARD_GIB, TEAMS = 24, 8, 39, 12
# Each shape with its weight. The last takes a whole node.
SHAPES = {
    Size(10): 30,
    Size(19): 25,
    Size(0, whole=True): 30,
    Size(0, cards=2, whole=True): 8,
    Size(0, cards=4, whole=True): 5,
    Size(0, cards=CARDS, whole=True): 2,
}


@dataclass
class Job:
    entry: Entry
    seconds: float
    gib: int
    start: float = math.inf
    end: float = math.inf
    returns: int = 0

    @property
    def wait(self) -> float:
        """The hours from its submission to the start of the run that finished."""
        return (self.start - self.entry.submitted) / HOUR


def workload(seed: int, people: int, count: int, load: float) -> tuple[list[Job], float]:
    """Return jobs that ask for ``load`` of the cluster, and the seconds over which they arrive.

    People differ widely in how much they submit, they submit in bursts, and each team has busy days.
    """
    rng, nodes = random.Random(seed), frozenset(f"node{n}" for n in range(NODES))
    sizes = rng.choices(list(SHAPES), list(SHAPES.values()), k=count)
    lengths = [min(max(rng.lognormvariate(math.log(2 * HOUR), 1), ROUND), 2 * DAY) for _ in sizes]
    gibs = [size.cards * (size.units or CARD_GIB) for size in sizes]
    span = sum(map(math.prod, zip(gibs, lengths, strict=True))) / (NODES * CARDS * CARD_GIB * load)
    eagerness = [rng.paretovariate(1.5) for _ in range(people)]
    days = math.ceil(span / DAY)
    busy = [[rng.choice((1, 1, 6)) * min(span / DAY - day, 1) for day in range(days)] for _ in range(TEAMS)]
    jobs: list[Job] = []
    owners = iter(range(people))  # Everybody submits at least once.
    while len(jobs) < count:
        person = next(owners, None)
        if person is None:
            [person] = rng.choices(range(people), eagerness)
        [day] = rng.choices(range(days), busy[person % TEAMS])
        submitted = rng.uniform(day * DAY, min((day + 1) * DAY, span))
        for n in range(len(jobs), min(len(jobs) + rng.choice((1, 1, 1, 1, 2, 4, 20)), count)):
            share = Share(
                f"job{n}", namespace_of(f"t{person % TEAMS}"), f"job{n}", sizes[n], user=f"p{person}"
            )
            jobs.append(Job(Entry(share, submitted, nodes), lengths[n], gibs[n]))
    return sorted(jobs, key=lambda job: job.entry.submitted), span


@dataclass
class Cluster:
    quotas: Quotas
    waiting: dict[str, Entry] = field(default_factory=dict)
    running: dict[str, Entry] = field(default_factory=dict)
    started: dict[str, float] = field(default_factory=dict)
    recent: dict[Member, float] = field(default_factory=dict)
    starts: dict[Member, list[tuple[float, float]]] = field(default_factory=dict)
    now: float = 0


def by_the_queue(cluster: Cluster) -> Decision:
    borrowers = [entry for entry in cluster.running.values() if entry.share.borrowed]
    past = Past(cluster.now, cluster.recent, cluster.starts)
    return decide(cluster.quotas, [*cluster.waiting.values(), *borrowers], [], cluster.started, past)


def in_order_of_arrival(cluster: Cluster, fixed_quotas: bool, skips: bool) -> Decision:
    """With ``skips``, a job that does not fit is passed over. Otherwise it blocks its line."""
    decision, board = Decision(), Board(cluster.quotas.ledger, cluster.started)
    held, blocked, no_room = Counter[str](), set[str](), set[Size]()
    for entry in cluster.running.values():
        held[entry.share.namespace] += cluster.quotas.counted(entry.share)
    for entry in cluster.waiting.values():
        share, team = entry.share, cluster.quotas.rules.team_in(entry.share.namespace)
        line, mib = share.namespace * fixed_quotas, share.size.cards * (share.size.units or CARD_GIB) * 1024
        if line in blocked:
            continue
        is_allowed = not (fixed_quotas and team and held[line] + mib > team.mib)
        node = board.with_room(share.size, entry.nodes) if is_allowed and share.size not in no_room else None
        if node:
            board.take(share, node)
            held[line] += mib
            decision.starts.append(Start(entry, node, False))
        else:
            no_room |= {share.size} if is_allowed else set()
            blocked |= set() if skips else {line}
    board.clear()
    return decision


POLICIES: dict[str, Callable[[Cluster], Decision]] = {
    "gpuwright's queue": by_the_queue,
    "First come, first served": lambda cluster: in_order_of_arrival(cluster, False, False),
    "The same, passing over what does not fit": lambda cluster: in_order_of_arrival(cluster, False, True),
    "Fixed quotas": lambda cluster: in_order_of_arrival(cluster, True, False),
}


def empty_cluster() -> Cluster:
    ledger = Ledger()
    for n in range(NODES):
        cards = [SharedCard(i, f"GPU-{n}-{i}", "A100", CARD_GIB, whole=True) for i in range(CARDS)]
        ledger.see_node(
            {"metadata": {"name": f"node{n}", "annotations": {CARDS_ANNOTATION: to_annotation(cards)}}}
        )
    quota = NODES * CARDS * CARD_GIB * 1024 // TEAMS
    return Cluster(Quotas(ledger, Rules({f"t{n}": TeamRule(f"t{n}", quota) for n in range(TEAMS)})))


def replay(given: Sequence[Job], policy: Callable[[Cluster], Decision]) -> list[Job]:
    """Run until every job has finished, and return the jobs with their times."""
    jobs, cluster = {job.entry.share.uid: replace(job) for job in given}, empty_cluster()
    ledger, coming, now = cluster.quotas.ledger, list(jobs.values())[::-1], 0.0

    def occupy(entry: Entry, share: Share) -> None:
        ledger.reserve(share)
        cluster.running[share.uid] = replace(entry, share=share)

    def release(uid: str) -> Entry:
        entry = cluster.running.pop(uid)
        ledger.release(entry.share)
        return entry

    while coming or cluster.waiting or cluster.running:
        cluster.now = now = now + ROUND
        while coming and coming[-1].entry.submitted <= now:
            arrived = coming.pop().entry
            cluster.waiting[arrived.share.uid] = arrived
        if now % HOUR == 0:
            _age(cluster)
        for uid in [uid for uid in cluster.running if jobs[uid].end <= now]:
            release(uid)
            del cluster.started[uid]
        # After an eviction, a second round hands the room out. The grace period is short beside a round.
        while True:
            decision = policy(cluster)
            for uid in decision.promotions:
                entry = release(uid)
                occupy(entry, replace(entry.share, borrowed=False))
            for entry, node, borrowed in decision.starts:
                cards = cards_for(ledger.account(node), entry.share.size)
                if cards is None:  # The cards were chosen otherwise than the round assumed.
                    continue
                job = jobs[entry.share.uid]
                occupy(
                    cluster.waiting.pop(entry.share.uid),
                    replace(entry.share, node=node, cards=cards, borrowed=borrowed),
                )
                job.start, job.end = now, now + job.seconds
                cluster.started[entry.share.uid] = now
                cluster.starts.setdefault(entry.member, []).append((entry.submitted, now))
            for uid in decision.evictions:
                release(uid)
                del cluster.started[uid]
                cluster.waiting[uid] = jobs[uid].entry
                jobs[uid].returns += 1
            if not decision.evictions:
                break
    return list(jobs.values())


def _age(cluster: Cluster) -> None:
    kept = 0.5 ** (HOUR / HALF_LIFE_SECONDS)
    recent = cluster.recent = {member: mib * kept for member, mib in cluster.recent.items()}
    for entry in cluster.running.values():
        recent[entry.member] = recent.get(entry.member, 0) + cluster.quotas.counted(entry.share) * (1 - kept)


def figures(jobs: Sequence[Job], span: float) -> dict[str, float]:
    """Utilisation counts only the runs that finished, within the time in which jobs arrive."""
    useful = sum(job.gib * max(min(job.end, span) - job.start, 0) for job in jobs)
    waits, by_person = sorted(job.wait for job in jobs), dict[Member, list[float]]()
    for job in jobs:
        by_person.setdefault(job.entry.member, []).append(job.wait)
    largest = [job.wait for job in jobs if job.entry.share.size.cards == CARDS]
    return {
        "Utilisation, %": 100 * useful / (NODES * CARDS * CARD_GIB * span),
        "Median wait, h": statistics.median(waits),
        "Mean": statistics.mean(waits),
        "Longest": waits[-1],
        "Mean of the median person": statistics.median(map(statistics.mean, by_person.values())),
        "Mean for a whole node": statistics.mean(largest),
        "Longest for a whole node": max(largest),
        "Jobs that gave way, %": 100 * sum(job.returns > 0 for job in jobs) / len(jobs),
    }


def table(seeds: int, people: int, count: int, load: float) -> Iterator[str]:
    loads = [workload(seed, people, count, load) for seed in range(seeds)]
    for position, (name, policy) in enumerate(POLICIES.items()):
        runs = [figures(replay(jobs, policy), span) for jobs, span in loads]
        if not position:
            yield f"| | {' | '.join(runs[0])} |\n{'|---' * (len(runs[0]) + 1)}|"
        means = (statistics.mean(run[key] for run in runs) for key in runs[0])
        yield f"| {name} | {' | '.join(f'{mean:.1f}' for mean in means)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument(
        "--load", type=float, default=0.9, help="the part of the cluster that the jobs ask for"
    )
    flags = parser.parse_args()
    for row in table(flags.seeds, flags.people, flags.jobs, flags.load):
        print(row, flush=True)
