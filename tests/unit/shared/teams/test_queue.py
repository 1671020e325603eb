"""The queue's rules, on cards of 14 GiB."""

import itertools
from dataclasses import replace

import pytest

from benchmarks import queue_simulation as simulation
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.shares import Share
from gpuwright.shared.gpu.sizes import Size
from gpuwright.shared.teams.order import OVERDUE_SECONDS, Entry, Past
from gpuwright.shared.teams.queue import Cause, decide
from gpuwright.shared.teams.quota import Quotas
from gpuwright.shared.teams.rules import Rules, TeamRule
from tests.unit.services.builders import node

CARD, TWO_CARDS = Size(0, whole=True), Size(0, cards=2, whole=True)


class Site:
    """Each team is given as GiB, or as a TeamRule's last three fields. A job is named TEAM/USER/NAME."""

    def __init__(self, cards=(2,), **teams):
        self.ledger = Ledger.of(
            [node(f"n{n}", *[14] * count, mixed=True) for n, count in enumerate(cards)], []
        )
        fields = {name: rule if isinstance(rule, tuple) else (rule * 1024,) for name, rule in teams.items()}
        self.quotas = Quotas(
            self.ledger, Rules({name: TeamRule(name, *rule) for name, rule in fields.items()})
        )
        self.jobs, self.pods, self.started, self.clock = [], [], {}, itertools.count(1)

    def _entry(self, title, size):
        team, user, name = title.split("/")
        share = Share(name, f"team-{team}", name, size, user=user)
        return Entry(share, next(self.clock), frozenset(self.ledger.nodes()))

    def waits(self, *titles, size=CARD, **more):
        self.jobs += [replace(self._entry(title, size), **more) for title in titles]

    def runs(self, title, card, size=CARD, is_job=True, **state):
        entry = self._entry(title, size)
        share = replace(entry.share, node=card.split("-")[0], cards=(f"GPU-{card}",), **state)
        self.ledger.reserve(share)
        self.started |= {share.uid: entry.submitted} if is_job else {}
        self.jobs += [replace(entry, share=share, nodes=frozenset())] * share.borrowed

    def decide(self, **past):
        before = {name: self.ledger.account(name) for name in self.ledger.nodes()}
        made = decide(self.quotas, self.jobs, self.pods, self.started, Past(**past))
        assert {name: self.ledger.account(name) for name in self.ledger.nodes()} == before
        made.started = {start.entry.share.name: start.borrowed for start in made.starts}
        made.causes = {wait.entry.share.name: wait.cause for wait in made.waits}
        return made


def test_every_team_gets_its_quota_before_any_borrows():
    site = Site((3,), a=14, b=14)
    site.waits("a/ann/a1", "a/ann/a2", "a/ann/a3", "b/bob/b1")
    made = site.decide()
    assert (made.started, made.causes) == ({"a1": False, "b1": False, "a2": True}, {"a3": Cause.TEAM_QUOTA})


@pytest.mark.parametrize(
    ("rule", "more", "cause"),
    [
        ((14336, None, False), {}, Cause.TEAM_QUOTA),
        ((14336, None, True), {"may_borrow": False}, Cause.TEAM_QUOTA),
        ((28672, 14336, True), {}, Cause.MEMBER_QUOTA),
        ((14336, 14336, True), {}, Cause.MEMBER_QUOTA),
    ],
)
def test_what_keeps_a_job_from_an_idle_card_does_not_wake_a_machine(rule, more, cause):
    site = Site(a=rule)
    site.waits("a/ann/first", "a/ann/second", **more)
    made = site.decide()
    assert (made.started, made.causes) == ({"first": False}, {"second": cause})
    assert not made.waits[0].wants_node


def test_the_order_is_by_recent_use_against_quota_and_equals_take_turns():
    site = Site((1,), small=14, large=56)
    site.runs("small/x/holder", "n0-0", is_job=False)
    site.waits("large/ann/a1", "large/ann/a2", "large/bob/b1", "large/cat/c1", "small/dan/d1")
    recent = {("team-large", "cat"): 20_000, ("team-large", "ann"): 1}
    assert list(site.decide(recent=recent).causes) == ["b1", "a1", "a2", "d1", "c1"]


def test_the_fewest_and_newest_borrowers_give_way():
    site = Site(a=14, b=0)
    for name, card, units in (("old", "n0-0", 7), ("new", "n0-0", 7), ("alone", "n0-1", 14)):
        site.runs(f"b/bob/{name}", card, Size(units), borrowed=True)
    site.waits("a/ann/half", size=Size(7))
    made = site.decide()
    assert len(made.evictions) == 1
    assert "old" not in made.evictions
    assert (made.started, made.causes) == ({}, {"half": Cause.LEAVING})


def test_nobody_else_is_evicted_or_let_in_while_a_borrower_leaves():
    site = Site(a=28, b=0)
    site.runs("b/bob/leaving", "n0-0", borrowed=True, terminating=True)
    site.waits("a/ann/large", size=TWO_CARDS)
    site.waits("b/bob/eager")
    made = site.decide()
    assert (made.evictions, made.started) == ({}, {})


def test_no_borrower_is_evicted_in_vain_and_no_job_within_its_quota_at_all():
    site = Site(a=28, b=14)
    site.runs("b/bob/entitled", "n0-0")
    site.runs("b/bob/borrower", "n0-1", borrowed=True)
    site.waits("a/ann/large", size=TWO_CARDS)
    made = site.decide()
    assert (made.evictions, made.causes, made.waits[0].node) == ({}, {"large": Cause.ROOM}, "n0")


@pytest.mark.parametrize(("team", "evicted"), [("a", ["borrower"]), ("gone", ["borrower"]), ("b", [])])
def test_a_workspace_takes_a_borrowed_card_back_unless_it_is_over_its_quota(team, evicted):
    site = Site((1,), a=14, b=0)
    site.runs("b/bob/borrower", "n0-0", borrowed=True)
    site.pods = [site._entry(f"{team}/ann/workspace", Size(4))]
    assert list(site.decide().evictions) == evicted


def test_a_borrower_is_promoted_when_its_team_has_quota_again_but_after_a_waiting_workspace():
    site = Site(a=14)
    site.runs("a/ann/borrower", "n0-0", borrowed=True)
    assert site.decide().promotions == ["borrower"]
    site.pods = [site._entry("a/bob/workspace", Size(4))]
    made = site.decide()
    assert (made.promotions, made.pods_with_room) == ([], ["workspace"])


@pytest.mark.parametrize(("may_borrow", "started"), [(True, {"small": True}), (False, {})])
def test_a_node_that_is_kept_for_a_large_job_takes_only_borrowers(may_borrow, started):
    site = Site(a=28, b=28)
    site.runs("b/bob/running", "n0-0")
    site.waits("a/ann/large", size=TWO_CARDS)
    site.waits("b/bob/small", may_borrow=may_borrow)
    assert site.decide().started == started


def test_a_job_that_no_jobs_end_would_help_holds_nobody_up():
    site = Site(a=(28672, None, False))
    site.runs("a/cat/workspace", "n0-0", Size(1), is_job=False)
    site.waits("a/ann/large", size=TWO_CARDS)
    site.waits("a/ann/small")
    assert site.decide().started == {"small": False}


def test_an_overdue_job_goes_first_but_only_one_of_a_persons_at_a_time():
    site = Site((1,), a=14)
    site.waits("a/heavy/h1", "a/heavy/h2", "a/light/l1")
    site.jobs[2] = replace(site.jobs[2], submitted=2 * OVERDUE_SECONDS)
    past = {"now": 2 * OVERDUE_SECONDS, "recent": {("team-a", "heavy"): 10**6}}
    made = site.decide(**past)
    assert [*made.started, *made.causes] == ["h1", "l1", "h2"]
    served = {("team-a", "heavy"): [(0, 2 * OVERDUE_SECONDS - 60)]}
    assert list(site.decide(**past, starts=served).started) == ["l1"]


def test_with_every_node_off_jobs_wake_machines_as_far_as_their_quota_reaches():
    site = Site(a=(28672, None, False))
    site.waits("a/ann/1", "a/ann/2", "a/ann/3", nodes=frozenset())
    assert [wait.wants_node for wait in site.decide().waits] == [True, True, False]


@pytest.mark.parametrize("owner", ["t0/p0", "t0/p1", "t1/p1"])
def test_an_endless_stream_of_small_jobs_does_not_starve_a_large_one(owner, monkeypatch):
    monkeypatch.setattr(simulation, "NODES", 1)
    monkeypatch.setattr(simulation, "TEAMS", 2)

    def job(number, whose, cards, submitted):
        team, user = whose.split("/")
        share = Share(f"j{number}", f"team-{team}", f"j{number}", CARD._replace(cards=cards), user=user)
        return simulation.Job(Entry(share, submitted, frozenset(["node0"])), 7000, 39 * cards)

    stream = [job(n, "t0/p0", 1, n * 900) for n in range(300)]
    large = job("large", owner, 4, 20_001)
    given = sorted([*stream, large], key=lambda one: one.entry.submitted)
    waits = {one.entry.share.uid: one.wait for one in simulation.replay(given, simulation.by_the_queue)}
    assert waits["jlarge"] < 3
    passed_over = simulation.replay(given, simulation.POLICIES["The same, passing over what does not fit"])
    assert max(one.wait for one in passed_over) > 60


@pytest.mark.full
def test_no_job_of_1000_people_and_10000_jobs_starves():
    jobs, span = simulation.workload(seed=0, people=1000, count=10_000, load=0.9)
    assert (len(jobs), len({job.entry.member for job in jobs})) == (10_000, 1000)
    done = simulation.replay(jobs, simulation.by_the_queue)
    # A starved job would wait until no more jobs arrive.
    assert all(job.start < span for job in done if job.entry.submitted < span / 2)
    assert max(job.wait for job in done) < 96
