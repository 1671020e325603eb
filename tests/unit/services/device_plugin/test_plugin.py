import asyncio
import logging
import random
from collections import Counter

import grpc
import pytest

from gpuwright.services.device_plugin import plugin
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import card_of
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.gpu.shares import granted_cards
from tests.unit.services.builders import eventually, node, pod
from tests.unit.services.device_plugin.support import T4, cards_seen, variables
from tests.unit.services.fake_scheduler import extender


def test_each_card_is_offered_at_its_own_size_and_unknown_memory_is_not(host, api, caplog):
    caplog.set_level(logging.INFO)
    host.smi.answer(7982, "[N/A]", 49152)

    async def scenario(kubelet):
        (registration,) = kubelet.registrations
        assert (registration.version, registration.resource_name) == ("v1beta1", "aliyun.com/gpu-mem")
        assert registration.options.get_preferred_allocation_available
        assert list(kubelet.health) == [
            f"GPU-n-{i}-_-{n}" for i, size in ((0, 7), (2, 48)) for n in range(size)
        ]
        assert [(card.index, card.units) for card in host.cards()] == [(0, 7), (2, 48)]
        assert "card 1 (Tesla T4, GPU-n-1) does not report its memory, so it is not shared" in caplog.text
        capacity = api.objects["nodes"]["n"]["status"]["capacity"]
        assert capacity == {names.GPU_COUNT: "2"}
        capacity[names.GPU_COUNT] = "0"
        await eventually(lambda: capacity == {names.GPU_COUNT: "2"})

    host.run(scenario)


@pytest.mark.parametrize(("in_proc", "own_node"), [(False, "/dev/nvidia0"), (True, "/dev/nvidia1")])
def test_a_container_gets_its_variables_and_the_node_of_its_minor(host, api, tmp_path, in_proc, own_node):
    for index in range(2 if in_proc else 0):
        (folder := tmp_path / f"gpus/0000:0{index}:00.0").mkdir(parents=True)
        (folder / "information").write_text(f"GPU UUID: \t GPU-n-{index}\nDevice Minor: \t {index}\n")

    async def scenario(kubelet):
        api.put(pod("p", 2, None, 3, on="n", card="GPU-n-1"))
        _, second = await kubelet.admit("p")
        assert variables(second) == {
            "NVIDIA_VISIBLE_DEVICES": "GPU-n-1",
            "ALIYUN_COM_GPU_MEM_IDX": "1",
            "ALIYUN_COM_GPU_MEM_DEV": "14",
            "ALIYUN_COM_GPU_MEM_POD": "5",
            "ALIYUN_COM_GPU_MEM_CONTAINER": "3",
            "ALIYUN_COM_GPU_MEM_CONTAINER_MIB": "3072",
        }
        assert [device.host_path for device in second.devices] == [
            own_node,
            "/dev/nvidiactl",
            "/dev/nvidia-uvm",
        ]
        await eventually(lambda: api.annotations("p").get("ALIYUN_COM_GPU_MEM_ASSIGNED") == "true")

    host.run(scenario)


@pytest.mark.parametrize("lagging", [False, True])
@pytest.mark.parametrize(
    ("sizes", "init"), [([3], []), ([2, 2], []), ([None], [3]), ([5], [2]), ([1], [-2, 4])], ids=str
)
def test_pods_of_one_shape_get_their_booked_cards_in_any_order(host, api, sizes, init, lagging):
    async def scenario(kubelet):
        api.lagging = lagging
        for i in range(4):
            api.put(pod(f"p{i}", *sizes, init=init, on="n", card=f"GPU-n-{i % 2}"))
        for i in (3, 0, 2, 1):
            assert cards_seen(await kubelet.admit(f"p{i}")) == {f"GPU-n-{i % 2}"}
        api.lagging = False
        await eventually(
            lambda: all(granted_cards(api.pod(f"p{i}")) == (f"GPU-n-{i % 2}",) for i in range(4))
        )

    host.run(scenario)


def test_a_pod_that_bypassed_the_extender_gets_only_room_that_nobody_booked(host, api):
    async def scenario(kubelet):
        for item in (pod("booked", 10, on="n", card="GPU-n-0"), pod("a", 10, on="n"), pod("b", 10, on="n")):
            api.put(item)
        assert cards_seen(await kubelet.admit("a")) == {"GPU-n-1"}
        with pytest.raises(grpc.aio.AioRpcError, match="needs 10 GiB on one GPU, but too much"):
            await kubelet.admit("b")
        assert cards_seen(await kubelet.admit("booked")) == {"GPU-n-0"}
        await eventually(lambda: api.annotations("a").get(names.CARD_UUID) == "GPU-n-1")
        assert names.BOOKED_CARD not in api.annotations("a")

    host.run(scenario)


def test_a_pod_that_fails_halfway_does_not_steer_the_next(host, api):
    async def scenario(kubelet):
        api.put(pod("stuck", 2, 2, on="n", card="GPU-n-0"))
        api.put(pod("next", 2, on="n", card="GPU-n-1"))
        kubelet.held["stuck"] = []
        await kubelet.call("Allocate", {"containers": [{"ids": await kubelet._choose(2, [])}]})
        assert cards_seen(await kubelet.admit("next")) == {"GPU-n-1"}

    host.run(scenario)


def test_the_record_follows_the_kubelet_and_undoes_edits(host, api):
    async def scenario(kubelet):
        kubelet.held["p"] = [(True, ["GPU-n-1-_-0"])]
        api.put(pod("p", 1, on="n", card="GPU-n-0") | {"status": {"startTime": "2026-01-01T00:00:00Z"}})
        for _ in ("as booked", "as edited"):
            await eventually(lambda: api.annotations("p")[names.CARD_UUID] == "GPU-n-1")
            assert api.annotations("p")[names.CARD_INDEX] == "1"
            assert api.annotations("p")[names.BOOKED_CARD] == "GPU-n-0"
            api.annotations("p").update({names.CARD_UUID: "GPU-n-0", names.CARD_INDEX: "0"})
            api.put(api.pod("p"))

    host.run(scenario)


@pytest.mark.parametrize("ids", [["GPU-n-0-_-0", "GPU-n-1-_-0"], ["GPU-x-_-0"], ["GPU-n-0-_-0"]])
def test_ids_that_the_plugin_did_not_choose_are_refused(host, ids):
    async def scenario(kubelet):
        with pytest.raises(grpc.aio.AioRpcError, match="did not choose"):
            await kubelet.call("Allocate", {"containers": [{"ids": ids}]})

    host.run(scenario)


def test_the_plugin_registers_again_after_a_restart_or_a_dropped_stream(host, api):
    async def scenario(kubelet):
        await kubelet.stop()
        await kubelet.start()
        await eventually(lambda: len(kubelet.registrations) >= 2 and kubelet.health)
        await kubelet.hang_up()
        await eventually(lambda: len(kubelet.registrations) >= 3 and kubelet.health)

    host.run(scenario)


def test_a_lost_card_turns_unhealthy_alone_and_can_come_back(host):
    async def scenario(kubelet):
        host.smi.answer(T4, T4, lost=1)
        await eventually(lambda: [card.healthy for card in host.cards()] == [True, False])
        await eventually(lambda: Counter(kubelet.health.values()) == {"Healthy": 14, "Unhealthy": 14})
        host.smi.answer(T4, T4)
        await eventually(lambda: set(kubelet.health.values()) == {"Healthy"})

    host.run(scenario)


def test_a_card_that_was_lost_before_the_plugin_started_is_still_listed(host, api):
    api.put(node("n", 14, 14))
    host.smi.answer(T4, T4, lost=0)

    async def scenario(kubelet):
        assert [card.healthy for card in host.cards()] == [False, True]

    host.run(scenario)


def test_revoked_access_ends_the_process_and_leaves_the_cards_healthy(host, monkeypatch):
    monkeypatch.setattr(plugin, "PROMPT_RESTART_SECONDS", 0)

    async def scenario(kubelet):
        host.smi.script("echo 'Failed to initialize NVML: Unknown Error'; exit 255")
        await eventually(host.task.done)
        assert [card.healthy for card in host.cards()] == [True, True]

    host.run(scenario)


@pytest.mark.parametrize("seed", range(3))
def test_churn_through_both_services_overbooks_no_card(host, api, seed):
    rng = random.Random(seed)
    host.smi.answer(T4, 7982, 24576)
    shapes = [([3], []), ([3], []), ([7], []), ([2, 2], []), ([None], [4]), ([5], [2]), ([1], [-2, 4])]

    async def scenario(kubelet):
        running, admitted = {}, 0
        async with extender(host.kube) as scheduler:
            for burst in range(10):
                batch = [f"p{burst}-{i}" for i in range(4)]
                for name in batch:
                    sizes, init = rng.choice(shapes)
                    api.put(pod(name, *sizes, init=init))
                api.lagging = rng.random() < 0.3
                errors = await asyncio.gather(*(scheduler.bind(name, "n") for name in batch))
                bound = [name for name, error in zip(batch, errors, strict=True) if not error]
                for name in rng.sample(bound, len(bound)):
                    (running[name],) = cards_seen(await kubelet.admit(name))
                    assert running[name] == api.annotations(name)[names.BOOKED_CARD]
                    assert {card_of(i) for _, ids in kubelet.held[name] for i in ids} == {running[name]}
                    admitted += 1
                for card in host.cards():
                    held = [name for name, uuid in running.items() if uuid == card.uuid]
                    assert sum(size_of(api.pod(name)).total for name in held) <= card.units
                api.lagging = False
                for name in rng.sample(sorted(running), len(running) // 4):
                    del running[name], kubelet.held[name]
                    api.delete("pods", name)
        assert admitted > 10

    host.run(scenario)
