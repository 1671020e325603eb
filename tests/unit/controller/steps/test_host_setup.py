"""The toolkit's own settings, CUDA's device nodes, and containerd's pin: in the plan and in doctor."""

import json

import pytest

from gpuwright.controller.doctor import host_setup
from gpuwright.controller.planning.model import GuardedEdit
from gpuwright.controller.planning.survey import (
    DEVICE_NODES_UNIT,
    DEVICE_NODES_WANTS,
    HOST_REQUEST,
    TOOLKIT_CONFIG,
)
from gpuwright.controller.planning.toolkit_switches import ACCEPT_VARIABLE
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps.runtime import device_nodes
from gpuwright.controller.steps.runtime import plan as runtime
from gpuwright.controller.steps.runtime.undo import plan
from gpuwright.host import daemons, driver, survey
from gpuwright.host.system import Failure
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import InputError
from tests.unit.builders import (
    CONTAINERD,
    actions_of,
    changes_of,
    encoded,
    installed,
    machine,
    notes_of,
    written,
)

HARDENED = f"{ACCEPT_VARIABLE} = false\n"
NO_CGROUPS = "[nvidia-container-cli]\nno-cgroups = true\n"
UVM = {"absent_nodes": ["/dev/nvidia-uvm"]}


def outline(host):
    return [(finding.check, finding.severity) for finding in host_setup.findings(host)]


@pytest.mark.parametrize("check", [lambda host: list(runtime.plan(host)), runtime.missing])
def test_a_node_that_ignores_the_variable_is_refused_with_the_key(check):
    with pytest.raises(InputError, match=rf"config\.toml sets {ACCEPT_VARIABLE} = false.*nvidia-ctk config"):
        check(machine(files={TOOLKIT_CONFIG: HARDENED.encode()}))


def test_a_docker_host_that_ignores_it_is_only_told():
    host = machine(files={TOOLKIT_CONFIG: HARDENED.encode()}, kubelet=None, containerd=None)
    assert ACCEPT_VARIABLE in notes_of(runtime.plan(host))[0]
    assert outline(host) == [("toolkit_config", "problem")]


@pytest.mark.parametrize(
    ("text", "version", "said"),
    [
        (f'#{HARDENED}[nvidia-container-runtime]\nmode = "auto"\n', "1.20.2-1", None),
        ('[nvidia-container-runtime]\nmode = "cdi"\n', "1.20.2-1", "nvidia-ctk cdi list"),
        ('[nvidia-container-runtime]\nmode = "csv"\n', "1.20.2-1", "Jetson"),
        (NO_CGROUPS, "1.20.2-1", None),
        (NO_CGROUPS, "1.17.8-1", "no-cgroups=false"),
        (f'{NO_CGROUPS}[nvidia-container-runtime]\nmode = "legacy"\n', "1.20.2-1", "no-cgroups=false"),
        ("mode = \n", "1.20.2-1", "line 1"),
        ("nvidia-container-cli = 3\n", "1.17.8-1", None),
    ],
)
def test_settings_that_may_keep_cards_from_containers_are_noted(text, version, said):
    host = machine(files={TOOLKIT_CONFIG: text.encode()}, packages=installed(version), pci_cards=2)
    assert [str(said) in note for note in notes_of(runtime.plan(host))] == [True] * bool(said)
    assert outline(host) == [("toolkit_config", "warning")] * bool(said)


def test_the_device_nodes_are_made_before_the_kubelet_and_nothing_is_disturbed():
    change = changes_of(runtime.plan(machine(pci_cards=2)))[-1]
    files = written([change])
    assert (change.disruption, change.consent_reason) == (Disruption.NONE, "")
    assert b"Before=containerd.service docker.service kubelet.service" in files[DEVICE_NODES_UNIT]
    assert f"Wants={device_nodes.UNIT}\n".encode() in files[DEVICE_NODES_WANTS]
    assert not list(device_nodes.plan(machine(pci_cards=2, files=files)))

    lacking = machine(pci_cards=2, files=files, driver=UVM, packages=installed("1.20.2-1"))
    assert [change.summary for change in device_nodes.plan(lacking)] == ["create /dev/nvidia-uvm"]
    assert outline(lacking) == [("device_nodes", "problem")]
    assert "CUDA needs /dev/nvidia-uvm" in runtime.missing(lacking)[-1]


def test_before_the_first_apply_a_missing_node_is_no_problem():
    assert not outline(machine(pci_cards=2, driver=UVM))


def test_a_gpu_that_is_not_on_the_pci_bus_needs_no_such_nodes():
    host = machine(pci_cards=0, driver=UVM, packages=installed("1.20.2-1"))
    assert not [*device_nodes.plan(host), *outline(host)]


def test_a_unit_that_makes_no_node_fails_its_change(monkeypatch):
    (edit,) = actions_of(device_nodes.plan(machine(pci_cards=2)), GuardedEdit)
    monkeypatch.setattr(driver, "absent_nodes", lambda: UVM["absent_nodes"])
    with pytest.raises(Failure, match="did not create /dev/nvidia-uvm"):
        daemons.from_spec(json.loads(json.dumps(edit.daemon))).wait_until_healthy(changed=True)


def test_undoing_takes_the_unit_out():
    files = written(device_nodes.plan(machine(pci_cards=2)))
    records = [
        {"path": path, "before": None, "after": text, "folders": []} for path, text in encoded(files).items()
    ]
    entry = {"number": 4, "run": "r", "step": "runtime", "summary": "", "files": records}
    host = machine(files=files, journal=[{**entry, "daemon": {"kind": "device_nodes"}}])
    planned = list(plan(Scope("r", False), host))
    assert written(planned) == dict.fromkeys(files)
    assert actions_of(planned, GuardedEdit)[0].undoes == [4]


@pytest.mark.parametrize(
    ("version", "registry", "warned"),
    [
        ((1, 5, 30), None, True),
        ((1, 6, 20), None, True),
        ((1, 6, 20), "registry.example/gpu", False),
        ((1, 6, 25), None, False),
        ((1, 7, 9), None, True),
        ((1, 7, 10), None, False),
        ((2, 0, 0), None, False),
    ],
)
def test_a_containerd_that_ignores_the_pin_is_named(version, registry, warned):
    containerd = {**CONTAINERD, "version": version[:2], "patch": version[2], "images": ["ours:1"]}
    host = machine(containerd=containerd, settings={"image_registry": registry})
    assert outline(host) == [("unpinned_image", "warning")] * warned


def test_an_old_driver_is_asked_again_without_the_fields_that_it_refuses(program):
    oldest = HOST_REQUEST["smi_older"][-1]
    program("nvidia-smi", f'[ "$1" = "{oldest[1]}" ] && echo cards || exit 2')
    assert survey._ask_smi([HOST_REQUEST["smi"], *HOST_REQUEST["smi_older"]], 60).out == "cards\n"
