import asyncio
import io
import json

import pytest

from gpuwright.services.common.kube import ApiError, Kube
from gpuwright.services.extender import binder
from gpuwright.services.extender.arguments import MAX_NODES, MAX_VICTIMS, VICTIMS
from gpuwright.services.extender.server import MAX_REQUEST_BYTES
from gpuwright.shared import names
from tests.unit.services.builders import eventually, node, pod
from tests.unit.services.fake_scheduler import extender


def test_filter_says_why_each_node_is_refused(run):
    async def scenario(scheduler):
        result = await scheduler.filter(pod("new", 10), "roomy", "split", "small", "sick", "plain")
        assert result["NodeNames"] == ["roomy"]
        wanted = "the pod needs 10 GiB on one GPU but"
        assert result["FailedNodes"] == {"split": f"{wanted} at most 8 GiB is free on any one"}
        assert result["FailedAndUnresolvableNodes"] == {
            "small": f"{wanted} the largest has 7 GiB in all",
            "sick": f"{wanted} every GPU that large is unhealthy",
            "plain": "the node shares no GPU (its device plugin has published no card)",
        }

    nodes = [node("roomy", 7, 14), node("split", 14, 14), node("small", 7, 7), node("plain")]
    held = [pod(f"held{i}", 6, on="split", card=f"GPU-split-{i}") for i in range(2)]
    run(scenario, *nodes, node("sick", 7, 14, unhealthy=[1]), *held)


def test_bind_books_the_tightest_card_in_one_write_over_forged_annotations(run, api):
    async def scenario(scheduler):
        assert await scheduler.bind("p", "n") == ""
        annotations = api.annotations("p")
        assert annotations.pop("ALIYUN_COM_GPU_MEM_ASSUME_TIME").isdecimal()
        assert annotations == {
            "ALIYUN_COM_GPU_MEM_IDX": "1",
            "ALIYUN_COM_GPU_MEM_POD": "5",
            "ALIYUN_COM_GPU_MEM_DEV": "16",
            "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
            names.CARD_UUID: "GPU-n-1",
            names.BOOKED_CARD: "GPU-n-1",
        }
        assert [request.method for request in api.requests if request.method != "GET"] == ["POST"]
        async with scheduler.http.get(f"{names.EXTENDER_PATH}/inspect/n") as response:
            (shown,) = (await response.json())["nodes"]
        assert (shown["name"], shown["totalGPU"], shown["usedGPU"]) == ("n", 64, 5)
        pods = [{"name": "p", "namespace": "default", "usedGPU": 5}]
        assert shown["devs"][1] == {"id": 1, "totalGPU": 16, "usedGPU": 5, "pods": pods}

    run(scenario, node("n", 48, 16), pod("p", 2, 3, card="GPU-n-0", annotations={names.CARD_INDEX: "-7"}))


@pytest.mark.parametrize(("placement", "best", "card"), [("pack", "used", 0), ("spread", "empty", 1)])
def test_scores_and_the_card_follow_the_placement(api, placement, best, card):
    async def main():
        for item in (node("used", 14, 14), node("empty", 14, 14), pod("p", 7)):
            api.put(item)
        api.put(pod("held", 7, on="used", card="GPU-used-0"))
        async with api.running() as kube, extender(kube, placement=placement) as scheduler:
            scores = await scheduler.scores(api.pod("p"), "used", "empty", "unknown")
            assert (scores.pop(best), scores.pop("unknown"), *scores.values()) == (10, 0, 9)
            assert await scheduler.bind("p", "used") == ""
            assert api.annotations("p")[names.CARD_UUID] == f"GPU-used-{card}"

    asyncio.run(main())


def test_the_pods_in_the_watch_teach_the_extender_which_gaps_to_keep(run, api):
    async def scenario(scheduler):
        assert await scheduler.scores(api.pod("p"), "tight", "loose") == {"tight": 9, "loose": 10}

    run(scenario, node("tight", 6), node("loose", 8), pod("p", 2), *(pod(f"six{i}", 6) for i in range(3)))


def test_a_pod_that_asks_for_zero_is_bound_without_a_card(run, api):
    async def scenario(scheduler):
        assert await scheduler.fits(api.pod("p"), "plain")
        assert await scheduler.bind("p", "plain") == ""
        assert (api.pod("p")["spec"]["nodeName"], api.annotations("p")) == ("plain", {})

    run(scenario, node("plain"), pod("p", 0))


def test_concurrent_binds_fill_the_cards_exactly_while_the_watch_lags(run, api):
    async def scenario(scheduler):
        api.lagging = True
        for i in range(12):
            api.put(pod(f"p{i}", 4))
        errors = await asyncio.gather(*(scheduler.bind(f"p{i}", "n") for i in range(12)))
        cards = [api.annotations(f"p{i}")[names.CARD_UUID] for i, error in enumerate(errors) if not error]
        assert sorted(cards) == ["GPU-n-0"] * 3 + ["GPU-n-1"] * 2

    run(scenario, node("n", 14, 8))


@pytest.mark.parametrize(("status", "room_is_free"), [(403, True), (500, False), (409, False)])
def test_a_failed_bind_keeps_its_room_unless_it_surely_wrote_nothing(run, api, status, room_is_free):
    async def scenario(scheduler):
        api.bind_failure = (status, False)
        assert "as arranged" in await scheduler.bind("p", "n")
        assert await scheduler.fits(pod("other", 8), "n") == room_is_free
        api.bind_failure = None
        assert await scheduler.fits(api.pod("p"), "n")
        assert await scheduler.bind("p", "n") == ""

    run(scenario, node("n", 8), pod("p", 8))


@pytest.mark.parametrize("landed", [True, False])
def test_an_unknown_outcome_is_settled_by_asking(run, api, monkeypatch, landed):
    monkeypatch.setattr(binder, "SETTLE_SECONDS", 0.02)

    async def scenario(scheduler):
        api.lagging, api.bind_failure = True, (504, landed)
        assert await scheduler.bind("p", "n")
        if landed:
            await eventually(lambda: sum(request.path.endswith("/pods/p") for request in api.requests) > 1)
            assert not await scheduler.fits(pod("other", 1), "n")
        else:
            await eventually(lambda: scheduler.fits(pod("other", 8), "n"))

    run(scenario, node("n", 8), pod("p", 8))


def test_a_standby_with_a_stale_view_does_not_overbook_after_failover(api):
    async def main():
        for item in (node("n", 8), pod("first", 6), pod("second", 6)):
            api.put(item)
        async with api.running() as kube, extender(kube) as leader, extender(kube) as standby:
            api.lagging = True
            assert await leader.bind("first", "n") == ""
            assert await standby.fits(api.pod("second"), "n")
            assert "at most 2 GiB is free" in await standby.bind("second", "n")

    asyncio.run(main())


def test_binds_stop_listing_pods_once_the_watch_is_proven_current(run, api, monkeypatch):
    monkeypatch.setattr(binder, "TRUST_SECONDS", 600)

    async def scenario(scheduler):
        assert await scheduler.bind("first", "n") == ""
        api.put(pod("marker", 1, on="other"))

        async def marker_seen():
            return not await scheduler.fits(pod("probe", 1), "other")

        await eventually(marker_seen)
        api.requests.clear()
        assert await scheduler.bind("second", "n") == ""
        assert [request.method for request in api.requests] == ["POST"]

    run(scenario, node("n", 8), node("other", 1), pod("first", 1), pod("second", 1))


@pytest.mark.parametrize("end", ["Succeeded", "deleted", "deleted while the watch was expired"])
def test_a_terminating_pod_holds_its_share_until_it_ends(run, api, end):
    held = pod("held", 8, on="n", card="GPU-n-0")
    held["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    # Longer than the line that aiohttp would read by itself.
    held["metadata"]["annotations"]["padding"] = "x" * 200_000

    async def scenario(scheduler):
        assert not await scheduler.fits(pod("new", 1), "n")
        if end == "Succeeded":
            api.put(held | {"status": {"phase": end}})
        else:
            api.delete("pods", "held")
        if "expired" in end:
            api.rotate_token("second")
            api.end_watches(expire=True)
        await eventually(lambda: scheduler.fits(pod("new", 8), "n"))

    run(scenario, node("n", 8), held)


def test_work_is_refused_whenever_the_view_is_out_of_sync(api):
    async def main():
        api.put(node("n", 8))
        api.put(pod("p", 1))
        api.down = True
        async with api.running() as kube, extender(kube, ready=False) as scheduler:
            for _ in ("before the first list", "after the watch broke"):
                await scheduler.answers("/readyz", 503)
                assert "not in sync" in (await scheduler.filter(api.pod("p"), "n"))["Error"]
                assert await scheduler.scores(api.pod("p"), "n") == {}
                assert "not in sync" in await scheduler.bind("p", "n")
                api.down = False
                await eventually(lambda: scheduler.fits(api.pod("p"), "n"))
                api.down = True
                api.end_watches()

    asyncio.run(main())


def test_another_pod_with_the_same_name_is_not_bound(run, api):
    successor = pod("p", 1)
    successor["metadata"]["uid"] = "another"

    async def scenario(scheduler):
        assert "is not the pod with UID uid-p" in await scheduler.bind("p", "n")
        assert "nodeName" not in api.pod("p")["spec"]

    run(scenario, node("n", 8), successor)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_pod_that_went_unseen_leaves_no_reservation(run, api, fate):
    async def scenario(scheduler):
        api.lagging = True
        api.delete("pods", "p")
        if fate == "replaced":
            api.put(pod("p", 8) | {"metadata": pod("p")["metadata"] | {"uid": "another"}})
        assert await scheduler.bind("p", "n")
        assert await scheduler.fits(pod("other", 8), "n")

    run(scenario, node("n", 8), pod("p", 8))


@pytest.mark.parametrize("listed", [True, False])
def test_a_bind_holds_its_room_while_it_lists_the_nodes_pods(run, monkeypatch, listed):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def pods_on(*_):
        asked.set()
        await answer.wait()
        if not listed:
            raise ApiError("the API server is restarting")
        return []

    monkeypatch.setattr(Kube, "pods_on", pods_on)

    async def scenario(scheduler):
        bind = asyncio.create_task(scheduler.bind("p", "n"))
        await asked.wait()
        offered = await scheduler.fits(pod("other", 8), "n")
        answer.set()
        assert (await bind == "") == listed
        assert not offered
        assert await scheduler.fits(pod("other", 8), "n") != listed

    run(scenario, node("n", 8), pod("p", 8))


def bad_requests():
    """Return bad requests, each with its verb, status, and a part of the answer."""
    for verb in ("filter", "prioritize", "preempt", "bind"):
        for body in (b"", b"{", b"\xff", b"[" * 100_000, b"[]", b"9" * 5000):
            yield verb, body, 400, "JSON"
        yield verb, {}, 400, "is not"
        yield verb, b" " * (MAX_REQUEST_BYTES + 1), 413, "size"
    good = {"Pod": pod("p", 1), "NodeNames": ["n"], VICTIMS: {}}
    specs = [{"containers": [7]}, {"priority": float("inf")}, pod("p", "1" * 300_000 + "?")["spec"]]
    for verb in ("filter", "prioritize", "preempt"):
        for item in (None, 7, {}, *({"metadata": {}, "spec": spec} for spec in specs)):
            yield verb, good | {"Pod": item}, 400, "not a valid pod"
    for verb in ("filter", "prioritize"):
        for nodes in (None, "n", [7], [["n"]]):
            yield verb, good | {"NodeNames": nodes}, 400, "not a list of names"
        yield verb, good | {"NodeNames": ["n"] * (MAX_NODES + 1)}, 400, "the limit is 20,000"
    for victims in (None, [], {"n": 7}, {"n": {"Pods": [7]}}):
        yield "preempt", good | {VICTIMS: victims}, 400, "is not valid"
    yield "preempt", good | {VICTIMS: dict.fromkeys(range(MAX_NODES + 1))}, 400, "the limit is 20,000"
    yield "preempt", good | {VICTIMS: {"n": {"Pods": [{}] * (MAX_VICTIMS + 1)}}}, 400, "the limit is 1,000"
    for name in ("../b", "b" * 254, 7):
        yield "bind", {"PodNamespace": "a", "PodName": name, "PodUID": "c", "Node": "n"}, 400, "PodName"


def test_bad_requests_get_an_error_and_leave_the_extender_working(run):
    async def unsized():
        for _ in range(6):
            yield b" " * 2**20

    async def scenario(scheduler):
        for verb, body, status, cause in bad_requests():
            data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode())
            async with scheduler.http.post(f"{names.EXTENDER_PATH}/{verb}", data=data) as response:
                assert response.status == status, (verb, cause)
                assert cause in await response.text()
        async with scheduler.http.post(f"{names.EXTENDER_PATH}/filter", data=unsized()) as response:
            assert response.status == 413
        assert await scheduler.status(f"{names.EXTENDER_PATH}/inspect/absent") == 404
        assert (await scheduler.filter(pod("p", 1), "n", "n"))["NodeNames"] == ["n"]
        assert await scheduler.scores(pod("p", 1), "n", 'o"d\\d\ud800') == {"n": 10, 'o"d\\d\ud800': 0}
        assert await scheduler.scores(pod("p", 1)) == {}

    run(scenario, node("n", 8))
