"""When a bind trusts the watch, and when it lists pods. The test drives the watch and the clock."""

import asyncio
from types import SimpleNamespace

import pytest

from gpuwright.services.extender import binder
from gpuwright.shared import names
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.teams.quota import Quotas
from gpuwright.shared.teams.rules import Rules
from tests.unit.services.builders import node, pod


class Site:
    def __init__(self):
        self.now, self.lists, self.undelivered = 0.0, 0, []
        self.ledger = Ledger.of([node("n", 64)], [pod(f"p{i}", 1) for i in range(30)])
        self.binder = binder.Binder(self, self.ledger, Policy(), Quotas(self.ledger, Rules()))

    async def pods_on(self, _):
        self.lists += 1
        await asyncio.sleep(0)
        return []

    async def create(self, _, binding):
        meta = binding["metadata"]
        self.undelivered.append(pod(meta["name"], 1, on="n", card=meta["annotations"][names.CARD_UUID]))

    async def bind(self, number):
        await self.binder.bind("default", f"p{number}", f"uid-p{number}", "n")

    def deliver(self):
        self.ledger.see_pod(self.undelivered.pop(0))


@pytest.fixture
def site(monkeypatch):
    site = Site()
    monkeypatch.setattr(binder, "time", SimpleNamespace(monotonic=lambda: site.now, time_ns=lambda: 0))
    return site


def test_a_burst_does_not_list_once_for_each_pod(site):
    async def bind_and_deliver(number):
        await site.bind(number)
        site.deliver()

    async def burst():
        await asyncio.gather(*map(bind_and_deliver, range(30)))

    asyncio.run(burst())
    assert (site.lists, site.ledger.account("n").cards[0].gap.units) == (1, 34)


@pytest.mark.parametrize(("gap", "lists"), [(1.0, 6), (binder.TRUST_SECONDS + 1, 30)])
def test_a_slow_watch_is_trusted_only_while_requests_keep_coming(site, gap, lists):
    async def trickle():
        for number in range(30):
            site.now += gap
            await site.bind(number)
            if number >= 5:
                site.deliver()

    asyncio.run(trickle())
    assert site.lists == lists
