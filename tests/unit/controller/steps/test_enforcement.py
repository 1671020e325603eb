"""Planning gpuwright_require_booking and gpuwright_enforcement, undoing them, and their checks."""

import base64
import json
import tomllib

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.doctor import escapes
from gpuwright.controller.doctor.model import Examination
from gpuwright.controller.planning import runtimes
from gpuwright.controller.planning.model import DeleteLimits
from gpuwright.controller.planning.step import RenderInput
from gpuwright.controller.planning.survey import TOOLKIT_CONFIG
from gpuwright.controller.planning.toolkit_switches import ACCEPT_MOUNTS, ACCEPT_VARIABLE
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.booking import step as booking
from gpuwright.controller.steps.device_plugin.step import DEVICE_PLUGIN
from gpuwright.controller.steps.runtime import enforcement, toolkit_config
from gpuwright.controller.verify import limit
from gpuwright.controller.verify.model import Failed, Skipped
from gpuwright.host import grants
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu import limits
from tests.unit.builders import KUBELET, actions_of, changes_of, machine, notes_of, written

ON = {"require_booking": True}
STOCK = f'#{ACCEPT_MOUNTS} = false\r\n# ours\r\n\r\n[nvidia-container-runtime]\r\nmode = "auto"\r\n'.encode()
EVERYTHING = Scope(None, False)


def container(name, **facts):
    return {"name": name, "nvidia_runtime": True, "has_cards": True, **facts}


def entry(number, step, before, after):
    record = {"path": TOOLKIT_CONFIG, "folders": []}
    record |= {key: base64.b64encode(value).decode() for key, value in (("before", before), ("after", after))}
    return {
        "number": number,
        "run": "r",
        "step": step,
        "summary": "",
        "files": [record],
        "daemon": {"kind": "none"},
    }


def switched():
    """Return the file and the journal after both steps."""
    first = written(enforcement.plan(machine(settings=ON, files={TOOLKIT_CONFIG: STOCK})))[TOOLKIT_CONFIG]
    second = written(booking.plan(machine(settings=ON, files={TOOLKIT_CONFIG: first})))[TOOLKIT_CONFIG]
    return second, [entry(1, "runtime", STOCK, first), entry(2, "booking", first, second)]


def test_both_keys_are_set_at_the_top_and_the_rest_stays():
    content, journal = switched()
    assert tomllib.loads(content.decode()) == {ACCEPT_MOUNTS: True, ACCEPT_VARIABLE: False} | tomllib.loads(
        STOCK.decode()
    )
    assert b"# ours\r\n" in content
    done = machine(settings=ON, files={TOOLKIT_CONFIG: content}, journal=journal)
    assert [*enforcement.plan(done), *booking.plan(done), *toolkit_config.obstacles(done)] == []


def test_the_diff_is_the_same_before_and_after_the_toolkit_has_written_its_file():
    for plan in (enforcement.plan, booking.plan):
        [before], [after] = (
            list(plan(machine(settings=ON, files=files))) for files in ({}, {TOOLKIT_CONFIG: STOCK})
        )
        assert before.diff == after.diff


@pytest.mark.parametrize("facts", [{}, {"settings": ON, "kubelet": None, "containerd": None}])
def test_a_host_that_has_not_asked_and_a_docker_host_are_left_alone(facts):
    assert [*enforcement.plan(machine(**facts)), *booking.plan(machine(**facts))] == []


def test_nothing_of_it_is_in_the_objects_of_a_cluster_that_has_not_asked():
    def marks(**settings):
        text = json.dumps(DEVICE_PLUGIN.render(RenderInput(Settings(**settings))))
        return [mark in text for mark in (limits.DEVICE_REQUESTS, limits.HOST_FOLDER)]

    assert [marks(), marks(**ON), marks(enforcement="library")] == [
        [False, False],
        [True, False],
        [False, True],
    ]


def test_it_waits_for_containers_that_would_lose_their_cards_unless_the_operator_consents():
    running = [
        container(name, needs_variable=True) for name in ("team/old", "kube-system/gpuwright-node-agent-x")
    ]
    running.append(container("team/new"))
    planned = list(booking.plan(machine(settings=ON, containers=running)))
    assert changes_of(planned) == []
    assert "restarts: team/old. " in notes_of(planned)[0]
    [change] = booking.plan(machine(settings=ON | {"allow_disruption": True}, containers=running))
    assert "team/old" in change.warnings[0]


@pytest.mark.parametrize("since", [b"", b"[edited]\r\nlater = 1\r\n"])
def test_turning_it_off_and_remove_give_the_earlier_file_back(since):
    content, journal = switched()
    host = machine(files={TOOLKIT_CONFIG: content + since}, journal=journal)
    assert list(toolkit_config.obstacles(host)) == []
    off = written(enforcement.plan(host))[TOOLKIT_CONFIG]
    assert off == written(booking.undo(EVERYTHING, host))[TOOLKIT_CONFIG]
    assert ACCEPT_VARIABLE.encode() not in off
    host = machine(files={TOOLKIT_CONFIG: off}, journal=journal[:1])
    assert written(enforcement.undo(EVERYTHING, host))[TOOLKIT_CONFIG] == STOCK + since


def test_remove_deletes_the_library_unless_a_pod_that_stays_loads_it():
    ours, theirs = (container(name, limited=True) for name in ("gpuwright/workspace-a-1", "team/job"))
    assert actions_of(
        enforcement.undo(EVERYTHING, machine(has_limits=True, containers=[ours])), DeleteLimits
    ) == [DeleteLimits()]
    planned = list(enforcement.undo(EVERYTHING, machine(has_limits=True, containers=[ours, theirs])))
    assert (changes_of(planned), "from it: team/job." in notes_of(planned)[0]) == ([], True)


SUITABLE = {
    "cgroup_v2": True,
    "smi": {"code": 0, "output": "0, GPU-0, B200, 183359, 615.20, 00000000:01:00.0"},
}


@pytest.mark.parametrize(
    ("facts", "lacks"),
    [
        ({"smi": machine().survey.smi}, "driver 615 or later, and the host has 550"),
        ({"cgroup_v2": False}, "needs cgroup v2"),
        ({"kubelet": KUBELET | {"cgroup_driver": "cgroupfs"}}, "cgroup driver systemd"),
        ({"files": {TOOLKIT_CONFIG: STOCK.replace(b"auto", b"legacy")}}, "its mode is legacy"),
        ({"settings": {"enforcement": "driver", "toolkit_version": "1.20.0-1"}}, "1.20.1 or later"),
    ],
)
def test_the_drivers_limit_is_refused_on_a_host_that_lacks_it(facts, lacks):
    suitable = SUITABLE | {"settings": {"enforcement": "driver"}}
    assert list(enforcement.plan(machine(**suitable))) == []
    with pytest.raises(InputError, match=lacks):
        list(enforcement.plan(machine(**suitable | facts)))


def test_settings_as_people_type_them():
    assert Settings.from_variables("h", {"gpuwright_enforcement": False}).enforcement == "off"
    assert Settings.from_variables("h", {"gpuwright_enforcement": " Library"}).enforcement == "library"
    with pytest.raises(InputError, match="on_demand needs gpuwright_enforcement: library"):
        Settings.from_variables("h", {"gpuwright_mode": "on-demand"})


def test_the_hosts_copy_of_the_names_is_the_same():
    for name in ("HOST_FOLDER", "CONTAINER_FOLDER", "DEVICE_REQUESTS", "FIRST_LOCK"):
        assert getattr(grants, name) == getattr(limits, name)


def trial(**report):
    return limit.judge(0, "gpuwright-report:" + json.dumps({"share": 2048, "error": 2} | report), "library")


def test_verify_passes_only_when_the_limit_is_what_refused():
    assert "refused after 1408 MiB" in trial(got=1408, total=2048, free=0)
    with pytest.raises(Failed, match="share of 2048 MiB got 2112"):
        trial(got=2112, total=15000, free=9000, error=0)
    with pytest.raises(Skipped, match="filled the card"):
        trial(got=512, total=15000, free=20)


def test_doctor_names_the_pods_that_escape():
    def seen(name, **facts):
        return {
            "pid": 1,
            "id": None,
            "pod_uid": "u",
            "hostname": name,
            "booked": True,
            "ours": False,
            **facts,
        }

    found = [seen("held", limit="library"), seen("older"), seen("static", limit="library", uncounted=[7])]
    absent = dict.fromkeys(("loaded_version", "module", "fabric_manager"))
    examined = Examination(
        kernel="", nouveau_cards=[], secure_boot=False, nvswitches=0, containers=found, **absent
    )
    findings = escapes.findings(machine(settings={"enforcement": "library"}), examined)
    assert [finding.evidence.split()[2] for finding in findings] == ["older", "static"]
    assert list(escapes.findings(machine(), examined)) == []


@pytest.mark.parametrize("required", [False, True])
def test_only_a_host_without_required_bookings_is_warned_that_images_see_every_card(required):
    warnings = runtimes.exposure(machine(settings={"require_booking": required}))
    assert ("sees every card" in "".join(warnings)) != required
