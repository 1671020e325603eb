"""The device plugin with pods on several cards, and with whole cards beside shares."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import grpc
import pytest

from gpuwright.services.device_plugin.kubelet import PodResources
from gpuwright.shared import names
from gpuwright.shared.gpu.shares import GRANTED_CONDITION, granted_cards
from tests.unit.services.builders import divided, eventually, node, pod, whole
from tests.unit.services.device_plugin.support import T4, cards_seen, variables
from tests.unit.services.fake_scheduler import extender

BOTH = "GPU-n-0,GPU-n-1"


def set_mode(api, mode):
    api.put(node("n") | {"metadata": {"name": "n", "labels": {names.MODE_LABEL: mode}, "annotations": {}}})


@pytest.fixture
def mixed(host, api):
    set_mode(api, "mixed")
    api.config_maps.add(names.WHOLE_CARDS_READY)
    return host


async def refused(kubelet, name):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await kubelet.admit(name)
    return caught.value.details()


def test_whole_cards_are_offered_only_once_the_schedulers_know_of_them(host, api):
    set_mode(api, "mixed")

    async def scenario(kubelet):
        assert [one.resource_name for one in kubelet.registrations] == [names.GPU_MEM]
        api.put(pod("before", 3, on="n", card="GPU-n-0"))
        await kubelet.admit("before")
        api.config_maps.add(names.WHOLE_CARDS_READY)
        await eventually(lambda: kubelet.whole and all(card.whole for card in host.cards()))
        assert kubelet.whole == {"GPU-n-0": "Healthy", "GPU-n-1": "Healthy"}
        api.put(whole("w", 1, on="n"))
        assert cards_seen(await kubelet.admit("w")) == {"GPU-n-1"}
        # A card that a pod holds stays listed, and stays closed to shares.
        api.config_maps.clear()
        await eventually(lambda: list(kubelet.whole) == ["GPU-n-1"])
        api.put(pod("after", 12, on="n"))
        assert "is held or booked" in await refused(kubelet, "after")

    host.run(scenario)


def test_a_divided_share_gets_both_cards_and_the_amount_for_each(host, api):
    async def scenario(kubelet):
        api.put(divided(pod("p", 2, 6, on="n", card=BOTH), 2))
        _, second = await kubelet.admit("p")
        assert variables(second) == {
            "NVIDIA_VISIBLE_DEVICES": BOTH,
            "ALIYUN_COM_GPU_MEM_IDX": "0,1",
            "ALIYUN_COM_GPU_MEM_DEV": "14",
            "ALIYUN_COM_GPU_MEM_POD": "8",
            "ALIYUN_COM_GPU_MEM_CONTAINER": "3",
            "ALIYUN_COM_GPU_MEM_CONTAINER_MIB": "3072",
        }
        paths = sorted(device.host_path for device in second.devices)
        assert paths == ["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl"]
        await eventually(lambda: ",".join(granted_cards(api.pod("p"))) == BOTH)

    host.run(scenario)


@pytest.mark.parametrize(
    ("sizes", "init"), [([2], [8]), ([4, 6], [8]), ([None], [4]), ([2], [-2, 4])], ids=str
)
def test_a_divided_share_stays_even_whichever_ids_the_kubelet_reuses(host, api, sizes, init):
    async def scenario(kubelet):
        api.put(divided(pod("p", *sizes, init=init, on="n", card=BOTH), 2))
        assert cards_seen(await kubelet.admit("p")) == {BOTH}
        taken = Counter(each[:7] for each in {each for _, ids in kubelet.held["p"] for each in ids})
        assert taken["GPU-n-0"] == taken["GPU-n-1"]
        await eventually(lambda: ",".join(granted_cards(api.pod("p"))) == BOTH)

    host.run(scenario)


def test_each_container_of_a_whole_card_pod_gets_cards_of_its_own(mixed, api):
    async def scenario(kubelet):
        api.put(whole("p", 1, 1, init=[2], on="n", card=BOTH))
        answers = await kubelet.admit("p")
        assert [variables(one) for one in answers] == [
            {"NVIDIA_VISIBLE_DEVICES": cards} for cards in (BOTH, "GPU-n-0", "GPU-n-1")
        ]
        await eventually(lambda: ",".join(granted_cards(api.pod("p"))) == BOTH)

    mixed.run(scenario)


def test_a_pod_without_a_booking_gets_the_best_connected_cards(mixed, api):
    mixed.smi.answer(T4, T4, T4, links=["X SYS NV2", "SYS X SYS", "NV2 SYS X"])

    async def scenario(kubelet):
        assert [card.links for card in mixed.cards()] == ["X SYS NV2", "SYS X SYS", "NV2 SYS X"]
        api.put(whole("p", 2, on="n"))
        assert cards_seen(await kubelet.admit("p")) == {"GPU-n-0,GPU-n-2"}

    mixed.run(scenario)


def test_an_uneven_share_that_bypassed_the_extender_is_refused_with_its_cause(host, api):
    async def scenario(kubelet):
        api.put(divided(pod("p", 7, on="n"), 2))
        assert "cannot be divided evenly" in await refused(kubelet, "p")

    host.run(scenario)


@pytest.mark.parametrize(("first", "second"), [(pod, whole), (whole, pod)])
@pytest.mark.parametrize("where", ["container", "init container"])
@pytest.mark.parametrize("lagging", [False, True])
def test_no_booking_opens_a_card_that_is_held_in_the_other_way(mixed, api, first, second, where, lagging):
    mixed.smi.answer(T4)
    shape = {"on": "n", "card": "GPU-n-0"}

    async def scenario(kubelet):
        api.lagging = lagging
        api.put(first("a", 1, **shape) if where == "container" else first("a", None, init=[1], **shape))
        await kubelet.admit("a")
        api.put(second("b", 1, **shape))
        assert "is held or booked" in await refused(kubelet, "b")
        del kubelet.held["a"]
        api.delete("pods", "a")
        api.put(second("c", 1, **shape))
        assert cards_seen(await kubelet.admit("c")) == {"GPU-n-0"}

    mixed.run(scenario)


@pytest.mark.parametrize("record", ["granted", "booked", "none"])
def test_a_new_plugin_respects_a_card_that_only_an_init_container_holds(mixed, api, record):
    earlier = whole("a", None, init=[1], on="n", card="GPU-n-0" * (record == "booked"))
    earlier["status"]["startTime"] = "2026-01-01T00:00:00Z"
    earlier["status"]["conditions"] = [{"type": GRANTED_CONDITION, "message": "GPU-n-0"}] * (
        record == "granted"
    )
    api.put(earlier)
    mixed.kubelet.held["a"] = [(False, ["GPU-n-0"])]

    async def scenario(kubelet):
        api.put(pod("b", 1, on="n", card="GPU-n-0"))
        if record == "none":
            assert "is held or booked" in await refused(kubelet, "b")
        else:
            assert cards_seen(await kubelet.admit("b")) == {"GPU-n-1"}

    mixed.run(scenario)


def test_a_mixed_node_grants_nothing_while_the_kubelet_does_not_say_what_is_held(mixed, api, monkeypatch):
    silent, real = [], PodResources.holdings

    async def holdings(self):
        return None if silent else await real(self)

    monkeypatch.setattr(PodResources, "holdings", holdings)

    async def scenario(kubelet):
        silent.append(True)
        api.put(pod("p", 1, on="n", card="GPU-n-0"))
        assert "does not say which cards are held" in await refused(kubelet, "p")

    mixed.run(scenario)


@pytest.mark.parametrize("seed", range(4))
def test_churn_of_all_three_kinds_grants_no_card_twice(mixed, api, seed):
    rng = random.Random(seed)
    mixed.smi.answer(T4, T4, T4, T4)
    # Each shape with its number of cards and its units on each. A whole card is all 14.
    shapes = [
        (lambda name: pod(name, 3), 1, 3),
        (lambda name: pod(name, None, init=[5]), 1, 5),
        (lambda name: divided(pod(name, 4, init=[8]), 2), 2, 4),
        (lambda name: whole(name, 1), 1, 14),
        (lambda name: whole(name, 1, init=[2]), 2, 14),
    ]

    async def scenario(kubelet):
        running, admitted = {}, Counter()
        async with extender(mixed.kube) as scheduler:
            for burst in range(25):
                batch = {f"p{burst}-{i}": rng.choice(shapes) for i in range(3)}
                bypassing = rng.sample(sorted(batch), rng.choice([0, 1]))
                for name, (make, _, _) in batch.items():
                    item = make(name)
                    api.put(item | {"spec": item["spec"] | {"nodeName": "n"}} if name in bypassing else item)
                api.lagging = rng.random() < 0.3
                await asyncio.gather(*(scheduler.bind(name, "n") for name in batch if name not in bypassing))
                bound = [name for name in batch if api.pod(name)["spec"].get("nodeName")]
                for name in rng.sample(bound, len(bound)):
                    with suppress(grpc.aio.AioRpcError):
                        cards = set(",".join(cards_seen(await kubelet.admit(name))).split(","))
                        assert len(cards) == batch[name][1]
                        running[name] = dict.fromkeys(cards, batch[name][2])
                        admitted[batch[name][1:]] += 1
                    assert max(sum(map(Counter, running.values()), Counter()).values(), default=0) <= 14
                api.lagging = False
                for name in rng.sample(sorted(running), (len(running) + 1) // 2):
                    del running[name], kubelet.held[name]
                    api.delete("pods", name)
        assert len(admitted) == len(shapes)

    mixed.run(scenario)
