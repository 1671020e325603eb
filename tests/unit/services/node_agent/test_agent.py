"""The node agent's Events and evictions, the agent as a service, and its objects."""

import asyncio
import sys

import aiohttp
import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.device_plugin.node_agent import node_agent_objects
from gpuwright.controller.steps.device_plugin.step import DEVICE_PLUGIN
from gpuwright.services.common.kube import ApiError
from gpuwright.services.node_agent import agent, overuse
from gpuwright.services.node_agent.readings import CardReading, Process
from gpuwright.services.node_agent.report import PodUse
from gpuwright.shared import names
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.actions import DeleteObjects
from tests.unit.builders import actions_of, machine, objects_of, world
from tests.unit.services.builders import eventually, free_port, node, pod

UID = "0f8c1a52-7d3e-4b19-9a60-5c2e8d41b7aa"


class Api:
    """Takes Events and evictions. ``refusals`` are the statuses of the next evictions."""

    def __init__(self, *refusals):
        self.events, self.evictions, self.refusals, self.down = {}, [], list(refusals), False

    async def create(self, path, body):
        if self.down:
            raise ApiError("no answer")
        if path.endswith("/eviction"):
            if self.refusals:
                raise ApiError("refused", self.refusals.pop(0))
            self.evictions.append(body)
        elif self.events.setdefault(body["metadata"]["name"], body) is not body:
            raise ApiError("exists", 409)

    @property
    def reasons(self):
        return [event["reason"] for event in self.events.values()]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(overuse, "time", type("Clock", (), {"time": lambda: now[0]}))
    return now


def rounds(api, amounts, evict_after=None, item=None, booked=1024):
    """Show a new agent a pod that uses these amounts, 10 s apart. Return each round's evictions."""
    reviewer = overuse.Overuse(api, "n", evict_after)
    uses = [
        PodUse(item or pod("a", 1), CardReading("GPU-0", 0), booked, (Process(1, mib),), 500)
        for mib in amounts
    ]

    async def main():
        return [await reviewer.review([use], 10 * number) for number, use in enumerate(uses)]

    return asyncio.run(main())


def test_an_event_comes_once_an_hour_through_flapping_and_restarts_and_nobody_is_evicted(clock):
    api = Api()
    rounds(api, [2000, 100, *[2000] * 50])
    rounds(api, [2000])
    assert [event["message"] for event in api.events.values()] == [
        "The pod uses 2000 MiB of GPU 0 (GPU-0) and booked 1024 MiB."
    ]
    clock[0] += 3600
    rounds(api, [2000])
    assert (api.reasons, api.evictions) == ([overuse.OVER_SHARE] * 2, [])


def test_an_event_that_was_not_taken_is_raised_again():
    api = Api()
    reviewer = overuse.Overuse(api, "n", None)
    for api.down in (True, False):
        asyncio.run(
            reviewer.review([PodUse(pod("a"), CardReading("GPU-0", 0), 0, (Process(1, None),), 0)], 0)
        )
    assert api.reasons == [overuse.UNBOOKED]


def test_eviction_needs_a_whole_grace_period_of_known_overuse():
    api = Api()
    amounts = [2000, 2000, 100, 2000, 2000, None, 2000, 2000, 2000]
    assert rounds(api, amounts, evict_after=20) == [0] * 8 + [1]
    assert api.evictions[0]["deleteOptions"] == {"preconditions": {"uid": "uid-a"}}
    assert api.reasons == [overuse.OVER_SHARE, overuse.EVICTED]


def test_a_refused_eviction_is_reported_once_and_tried_again():
    api = Api(429, 429)
    assert rounds(api, [2000] * 4, evict_after=10) == [0, 0, 0, 1]
    assert api.reasons == [overuse.OVER_SHARE, overuse.NOT_EVICTED, overuse.EVICTED]


def test_a_server_without_policy_v1_gets_the_older_form():
    rounds(api := Api(400), [2000] * 2, evict_after=10)
    assert [one["apiVersion"] for one in api.evictions] == ["policy/v1beta1"]


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        ("metadata", {"ownerReferences": [{"kind": "DaemonSet"}]}),
        ("metadata", {"annotations": {"kubernetes.io/config.mirror": "hash"}}),
        ("metadata", {"deletionTimestamp": "2025-01-01T00:00:00Z"}),
        ("spec", {"priority": 2_000_000_000}),
    ],
)
def test_some_pods_are_never_evicted(part, fields):
    item = pod("a", 1)
    item[part] |= fields
    assert rounds(Api(), [9000] * 3, evict_after=10, item=item) == [0, 0, 0]


@pytest.mark.parametrize(("mib", "evicted"), [(500, 0), (501, 1)])
def test_a_pod_that_booked_nothing_is_evicted_only_beyond_the_tolerance(mib, evicted):
    assert rounds(api := Api(), [mib] * 2, evict_after=10, booked=0) == [0, evicted]
    assert api.reasons[0] == overuse.UNBOOKED


def test_the_longest_pod_name_gives_a_valid_event_name():
    rounds(api := Api(), [2000], item=pod(f"{'a' * 199}-{'b' * 53}", 1))
    assert [name.partition(".")[0] for name in api.events] == ["a" * 199]


def test_the_agent_serves_what_it_knows_and_leaves_when_its_access_is_revoked(api, tmp_path, monkeypatch):
    answers = [(0, "GPU-n-0, 0, 15109, 903\n"), (0, "GPU-n-0, 77, 900\n")]

    async def smi(_, query, __):
        return answers["compute-apps" in query]

    monkeypatch.setattr(agent, "run_program", smi)
    monkeypatch.setattr(agent, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(agent, "FIRST_ROUND_SECONDS", 0.01)
    (tmp_path / "77").mkdir()
    (tmp_path / "77/cgroup").write_text(f"0::/../../pod{UID}/c\n")
    item, port = pod("a", 2, on="n", card="GPU-n-0"), free_port()
    item["metadata"]["uid"] = UID
    for one in (node("n", 14), node("other", 7), item):
        api.put(one)
    used = 'pod_memory_used_bytes{card="0",namespace="default",node="n",pod="a",uuid="GPU-n-0"} 9.437184e+08'

    async def main():
        async with api.running() as kube, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            task = asyncio.create_task(agent.Agent(kube, "n", 0, None, tmp_path).run("127.0.0.1", port))

            async def shows(text):
                try:
                    return text in await (await http.get("/metrics")).text()
                except aiohttp.ClientConnectorError:
                    return False

            await eventually(lambda: shows(used))
            assert (await http.get("/readyz")).status == 200
            api.down = True
            api.end_watches()
            await eventually(lambda: shows('agent_complete{node="n"} 0'))
            assert not await shows('pod="a"')
            assert await shows("card_memory_used_bytes{")
            answers[0] = (255, "Failed to initialize NVML: Unknown Error\n")
            await asyncio.wait_for(task, 30)

    asyncio.run(main())


@pytest.mark.parametrize("evicts", [False, True])
def test_the_right_to_evict_comes_with_the_flag_that_the_agent_reads(evicts, monkeypatch):
    _, role, _, daemon_set = node_agent_objects(Settings(evict_overuse=evicts), "i", "Never")
    assert any("pods/eviction" in rule["resources"] for rule in role["rules"]) == evicts
    [container] = daemon_set["spec"]["template"]["spec"]["containers"]
    assert container["command"][-1] == agent.__name__
    given = []
    monkeypatch.setattr(sys, "argv", ["agent", *container["args"]])
    monkeypatch.setattr(agent.service, "run", lambda flags, _: given.append(flags))
    agent.main()
    assert (given[0].evict_after, given[0].tolerance_mib) == (300 if evicts else None, 1024)


def test_remove_takes_the_agent_out():
    live = objects_of("device_plugin", Settings())
    planned = catalog.named("device_plugin").undo_cluster(
        Scope(None, limited=False), world(machine(), objects=live)
    )
    deleted = [item["metadata"]["name"] for one in actions_of(planned, DeleteObjects) for item in one.objects]
    assert deleted.count(names.NODE_AGENT) == 4


def test_turning_the_agent_off_deletes_it_alone():
    live = objects_of("device_plugin", Settings())
    planned = list(DEVICE_PLUGIN.plan_cluster(world(machine(settings={"node_agent": False}), objects=live)))
    deleted = [drift.title(item) for one in actions_of(planned, DeleteObjects) for item in one.objects]
    assert [title.rpartition("/")[2] for title in deleted] == [names.NODE_AGENT] * 4
    assert [change.summary for change in planned] == ["delete the node agent"]
