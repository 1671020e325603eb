"""Cards in MIG mode, in an exclusive mode, in need of a reset and so on: the plugin, the plan and doctor."""

import asyncio
from collections import Counter
from dataclasses import replace

import grpc
import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.doctor.run import host_findings
from gpuwright.controller.planning import offers
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.controller.steps.support import check
from gpuwright.services.common import discovery
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu import offer, smi
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, card_of, to_annotation
from gpuwright.shared.gpu.usage import cluster_usage
from tests.unit import builders
from tests.unit.builders import objects_of
from tests.unit.controller.doctor.support import FakeFleet, examination
from tests.unit.services.builders import eventually, node, pod
from tests.unit.services.device_plugin.support import cards_seen

RESET = "[GPU requires reset]"
A100 = {
    "name": "NVIDIA A100-SXM4-80GB",
    "memory.total": 81920,
    "memory.reserved": 870,
    "mig.mode.current": "Disabled",
}
MIG = A100 | {"mig.mode.current": "Enabled"}
# In a container, the driver does not tell the memory of a card in MIG mode.
MIG_INSIDE = MIG | dict.fromkeys(("memory.total", "memory.reserved"), "[Insufficient Permissions]")
DISPLAY = {"name": "NVIDIA DGX Display", "memory.total": 4096, "memory.reserved": 190}
EXCLUSIVE = {"compute_mode": "Exclusive_Process"}
BROKEN = [{}, {"pstate": RESET}, dict.fromkeys(("pstate", "memory.total", "memory.reserved"), RESET)]
ORIN = dict.fromkeys(("memory.total", "memory.reserved", "pci.bus_id", "compute_mode", "pstate"), "[N/A]") | {
    "uuid": "00000000-0000-5000-8000-000000000001",
    "name": "Orin (nvgpu)",
}


def answer(query, cards, unknown=()):
    """Return nvidia-smi's exit code and output. Each card is a T4, apart from the fields that it gives."""
    fields = query[1].partition("=")[2].split(",")
    if refused := [field for field in fields if field in unknown]:
        return 2, f'Field "{refused[0]}" is not a valid field to query.\n\n'
    t4 = {"name": "Tesla T4", "memory.total": 15360, "memory.reserved": 450, "driver_version": "550.163.01"}
    t4 |= {"mig.mode.current": "[N/A]", "compute_mode": "Default", "pstate": "P8"}
    rows = [
        t4 | {"index": index, "uuid": f"GPU-n-{index}", "pci.bus_id": f"00000000:0{index}:00.0"} | card
        for index, card in enumerate(cards)
    ]
    return 0, "".join(", ".join(str(row[field]) for field in fields) + "\n" for row in rows)


def machine(*cards, **settings):
    return builders.machine(smi={"code": 0, "output": answer(smi.QUERY, cards)[1]}, settings=settings)


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """What nvidia-smi tells the plugin. Tests change ``cards``, ``unknown`` and ``slow``."""

    class Driver:
        cards, unknown, slow = [{}, {}], (), False

        def read(self, found=None, published=(), **options):
            found = found or discovery.Discovery(tmp_path, **options)
            asyncio.run(found.refresh(published))
            return found

    async def run(*command, timeout):
        if driver.slow:
            return smi.TIMED_OUT, ""
        return (0, "") if {"-x", "topo"} & set(command) else answer(command, driver.cards, driver.unknown)

    monkeypatch.setattr(discovery, "run_program", run)
    monkeypatch.setattr(discovery, "_DRIVER_CARDS", tmp_path / "gpus")
    driver = Driver()
    return driver


def offered(found):
    return [(card.index, card.units, card.healthy) for card in found.cards.values()]


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([{}], [(0, 14, True)]),
        ([A100, MIG], [(0, 79, True)]),
        ([MIG_INSIDE, A100], [(1, 79, True)]),
        ([EXCLUSIVE, {"compute_mode": "Prohibited"}], []),
        ([A100, DISPLAY, A100], [(0, 79, True), (2, 79, True)]),
        (BROKEN, [(0, 14, True), (1, 14, False), (2, 0, False)]),
        ([ORIN], []),
    ],
    ids=["reserve", "mig", "mig-inside", "compute-mode", "display", "reset", "integrated"],
)
def test_the_plugin_and_the_plan_agree_on_each_card(driver, cards, expected):
    driver.cards = cards
    assert offered(driver.read()) == expected
    assert [card.index for card in offers.usable(machine(*cards))] == [
        i for i, _, healthy in expected if healthy
    ]


def test_mig_is_not_blamed_on_unified_memory(driver):
    driver.cards = [MIG_INSIDE]
    assert [card.problem for card in driver.read().withheld.values()] == ["is in MIG mode"]


def test_a_card_that_needs_a_reset_keeps_its_last_size_and_comes_back(driver):
    driver.cards = BROKEN
    published = [SharedCard(index, f"GPU-n-{index}", "Tesla T4", 14) for index in range(3)]
    found = driver.read(published=published)
    assert offered(found) == [(0, 14, True), (1, 14, False), (2, 14, False)]
    driver.cards = [{}] * 3
    assert [healthy for *_, healthy in offered(driver.read(found))] == [True] * 3


@pytest.mark.parametrize("unknown", [["memory.reserved"], ["memory.reserved", "mig.mode.current"]])
def test_an_old_driver_is_asked_only_what_it_knows(driver, unknown):
    driver.cards, driver.unknown = [{"memory.total": 15109}, EXCLUSIVE], unknown
    assert offered(driver.read()) == [(0, 14, True)]


def test_cards_turn_unhealthy_only_after_several_timeouts_in_a_row(driver):
    found, health = driver.read(), []
    for driver.slow in (True, True, False, True, True, True, False):
        health.append(all(card.healthy for card in driver.read(found).cards.values()))
    assert health == [True, True, True, True, True, False, True]


@pytest.mark.parametrize("named", ["GPU-n-1", "NVIDIA T400 4GB"])
def test_a_setting_leaves_out_a_card_by_uuid_or_model(driver, named):
    driver.cards = [{}, {"name": "NVIDIA T400 4GB", "memory.total": 4096}]
    settings = Settings(excluded_cards=f"{named}, GPU-elsewhere")
    assert offered(driver.read(excluded=settings.excluded_cards)) == [(0, 14, True)]
    assert labels.wanted(machine(*driver.cards, excluded_cards=[named]))[names.MODEL_LABEL] == "Tesla-T4"
    plugin = objects_of("device_plugin", settings)[-1]["spec"]["template"]["spec"]["containers"][0]
    assert f"--exclude={named}" in plugin["args"]


def test_a_cards_name_cannot_expand_a_variable():
    with pytest.raises(InputError, match="UUID or its model"):
        Settings.from_variables("gpu1", {"gpuwright_excluded_cards": "a$(NODE_NAME)"})


@pytest.mark.parametrize(("declared", "units"), [(15360, 14), (15109, 14), (81559, 79)])
def test_a_declared_card_is_expected_to_have_a_reserve(declared, units):
    assert offer.expected_units(declared, 1024) == units


@pytest.mark.parametrize(
    ("cards", "mode", "expected"),
    [
        ([A100, A100, DISPLAY], "share", ("NVIDIA-A100-SXM4-80GB", "2", "81920MiB")),
        ([A100, A100, DISPLAY], "exclusive", ("NVIDIA-A100-SXM4-80GB", "2", "81920MiB")),
        ([A100, MIG], "share", ("NVIDIA-A100-SXM4-80GB", "1", "81920MiB")),
        (BROKEN, "share", ("Tesla-T4", "3", "15360MiB")),
        ([EXCLUSIVE], "share", ("Tesla-T4", "1", "15360MiB")),
    ],
)
def test_labels_describe_the_cards_that_are_offered(cards, mode, expected):
    wanted = labels.wanted(machine(*cards, mode=mode))
    assert (wanted[names.MODEL_LABEL], wanted[names.COUNT_LABEL], wanted[names.MEMORY_LABEL]) == expected
    assert wanted[names.MODE_LABEL] == mode


@pytest.mark.parametrize(
    ("cards", "mode", "found", "words"),
    [
        ([A100, MIG], "share", [("mig", "warning")], "nvidia-smi -i 1 -mig 0"),
        ([A100, MIG], "exclusive", [("mig", "warning")], "one MIG instance"),
        ([EXCLUSIVE], "share", [("compute_mode", "problem")], "nvidia-smi -i 0 -c DEFAULT"),
        ([EXCLUSIVE], "time_slicing", [("compute_mode", "problem")], "Exclusive_Process"),
        ([EXCLUSIVE], "exclusive", [], ""),
        ([A100, DISPLAY], "share", [("display_card", "note")], "DGX Display"),
        (BROKEN, "share", [("needs_reset", "problem")] * 2, "needs a reset"),
        ([ORIN], "share", [("unknown_memory", "problem")], "does not report its memory, so it is not shared"),
        ([ORIN], "time_slicing", [], ""),
    ],
)
def test_plan_and_doctor_give_the_cause_and_refuse_no_host(cards, mode, found, words):
    one = machine(*cards, mode=mode)
    check(one)
    notes = builders.notes_of(labels.plan(builders.world(one)))
    findings = host_findings(FakeFleet(one), "gpu1")
    assert [(finding.check, finding.severity) for finding in findings] == found
    assert len(notes) == len(found)
    assert all(words in text for text in (*notes, *map(str, findings)))


def test_doctor_reports_persistence_mode():
    fleet = FakeFleet(machine({}), answers={"gpu1": {"examine": examination(without_persistence=[0])}})
    assert [(one.check, one.severity) for one in host_findings(fleet, "gpu1")] == [
        ("persistence_mode", "note")
    ]


@pytest.mark.parametrize(
    ("published", "notes"), [(15, ["2 x Tesla T4 will offer 14 GiB and not 15"]), (14, [])]
)
def test_the_plan_announces_that_cards_will_offer_less(published, notes):
    before = builders.node("gpu1")
    cards = [SharedCard(index, f"GPU-n-{index}", "Tesla T4", published) for index in range(2)]
    before["metadata"]["annotations"] = {CARDS_ANNOTATION: to_annotation(cards)}
    planned = labels.plan(builders.world(machine({}, {}), nodes=[before]))
    assert [text.partition(",")[0] for text in builders.notes_of(planned)] == notes


def test_a_label_stays_while_a_running_pod_selects_its_old_value():
    old = {names.MODEL_LABEL: "mixed", names.COUNT_LABEL: "2"}
    world = builders.world(machine(A100, DISPLAY), nodes=[builders.node("gpu1", labels=old)])
    running = pod("old", 2, on="gpu1")
    running["spec"]["nodeSelector"] = {names.MODEL_LABEL: "mixed"}
    planned = list(labels.plan(replace(world, pods=lambda: [running])))
    wanted = builders.changes_of(planned)[0].actions[-1].objects[0]["metadata"]["labels"]
    assert (wanted[names.MODEL_LABEL], wanted[names.COUNT_LABEL]) == ("mixed", "1")
    assert "default/old" in builders.notes_of(planned)[-1]


def holding(kubelet, api, name, card, numbers):
    """A pod that an earlier plugin admitted."""
    kubelet.held[name] = [(True, [f"{card}-_-{number}" for number in numbers])]
    api.put(pod(name, len(numbers), on="n", card=card) | {"status": {"startTime": "2026-01-01T00:00:00Z"}})


def healthy(kubelet):
    return {each for each, state in kubelet.health.items() if state == "Healthy"}


def may_be_admitted_again(kubelet):
    """Apply the kubelet's own check for a pod whose container does not run at that moment."""
    return all(healthy(kubelet).issuperset(ids) for held in kubelet.held.values() for _, ids in held)


def test_a_fully_booked_card_that_shrinks_keeps_its_pod_and_is_not_overbooked_later(host, api, driver):
    api.put(node("n", 15, 15))
    holding(host.kubelet, api, "old", "GPU-n-0", range(15))

    async def scenario(kubelet):
        assert may_be_admitted_again(kubelet)
        assert Counter(map(card_of, healthy(kubelet))) == {"GPU-n-0": 15, "GPU-n-1": 14}
        assert [card.units for card in host.cards()] == [14, 14]
        await kubelet.stop()
        await kubelet.start()
        await eventually(lambda: kubelet.health)
        assert may_be_admitted_again(kubelet)

        # The pod ends, and the next one arrives before the plugin has shortened its list.
        stale = [each for each in kubelet.health if card_of(each) == "GPU-n-0"]
        with pytest.raises(grpc.aio.AioRpcError, match="needs 15 GiB on one GPU"):
            await kubelet.call("GetPreferredAllocation", {"containers": [{"available": stale, "size": 15}]})
        del kubelet.held["old"]
        api.delete("pods", "old")
        await eventually(lambda: len(kubelet.health) == 28)

    host.run(scenario)


def test_a_pod_that_holds_the_last_id_leaves_just_the_rest_of_the_card(host, api, driver):
    driver.cards = [{}]
    holding(host.kubelet, api, "old", "GPU-n-0", [0, 1, 10, 11, 12, 13, 14])

    async def scenario(kubelet):
        api.put(pod("fits", 7, on="n", card="GPU-n-0"))
        assert cards_seen(await kubelet.admit("fits")) == {"GPU-n-0"}
        assert may_be_admitted_again(kubelet)
        assert len(kubelet.health) == 14

    host.run(scenario)


def test_a_card_that_is_left_out_stays_known_until_its_last_pod_ends(host, api, driver):
    driver.cards = [DISPLAY, {}]
    holding(host.kubelet, api, "old", "GPU-n-0", [0, 1])

    async def scenario(kubelet):
        await eventually(lambda: len(host.cards()) == 2)
        assert may_be_admitted_again(kubelet)
        (usage,) = cluster_usage([api.objects["nodes"]["n"]], [api.pod("old")])
        assert [(card.index, card.booked, card.room) for card in usage.cards] == [(0, 2, 0), (1, 0, 14)]
        assert api.objects["nodes"]["n"]["status"]["capacity"][names.GPU_COUNT] == "1"
        api.put(pod("booked-before", 1, on="n", card="GPU-n-0"))
        assert cards_seen(await kubelet.admit("booked-before")) == {"GPU-n-1"}
        await eventually(lambda: api.annotations("booked-before").get(names.CARD_INDEX) == "1")
        del kubelet.held["old"]
        api.delete("pods", "old")
        await eventually(lambda: [card.index for card in host.cards()] == [1] and len(kubelet.health) == 14)

    host.run(scenario)
