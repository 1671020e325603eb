import pytest

from gpuwright.controller.steps import catalog
from gpuwright.shared.errors import GpuwrightError, InputError
from tests.unit.builders import CONTAINERD, DOCKER, KUBELET, control_plane, machine, smi_rows

TOOLKIT = catalog.named("toolkit")


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"distribution": "k0s"}, "k0s"),
        ({"kubelet": {**KUBELET, "endpoint": "/var/run/crio/crio.sock"}, "containerd": None}, "CRI-O"),
        ({"os": {"ID": "sles", "ID_LIKE": "suse", "PRETTY_NAME": "SLES 15"}}, "SLES 15"),
        ({"os": {}}, "an unknown system"),
        ({"architecture": "ppc64le"}, "ppc64le"),
        ({"docker": {**DOCKER, "program": "/snap/docker/1/bin/dockerd"}}, "snap"),
        ({"containerd": {**CONTAINERD, "unit": None}}, "not a systemd service"),
        ({"containerd": None}, "no Docker or containerd runs behind"),
        ({"kubelet": None, "containerd": None, "docker": None}, "neither a kubelet nor Docker"),
    ],
)
def test_what_is_not_supported_is_bad_input_by_name(facts, cause):
    with pytest.raises(InputError, match=f"^gpu1: .*{cause}"):
        catalog.plan_host(TOOLKIT, machine(**facts))


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"smi": {"code": 9, "output": "NVIDIA-SMI has failed"}}, "driver is not loaded"),
        ({"smi": {"code": 18, "output": "Driver/library version mismatch"}}, "differ in version"),
        ({"smi": {"code": 124, "output": ""}}, "did not answer"),
        ({"pci_cards": 3}, "the PCI bus has 3 cards, and nvidia-smi lists 2"),
        ({"kubelet": None, "containerd": None, "kubelet_stopped": True}, "kubelet is not running"),
        ({"docker": {**DOCKER, "error": "no socket"}}, "does not answer: no socket"),
    ],
)
def test_a_broken_host_is_a_failure_and_not_bad_input(facts, cause):
    with pytest.raises(GpuwrightError, match=cause) as caught:
        catalog.plan_host(TOOLKIT, machine(**facts))
    assert caught.value.exit_code == 1


@pytest.mark.parametrize("system", [{"ID": "debian"}, {"ID": "pop", "ID_LIKE": "ubuntu debian"}])
def test_systems_based_on_debian_are_supported(system):
    assert catalog.plan_host(TOOLKIT, machine(os=system)).changes


def test_a_control_plane_may_run_any_system_but_needs_a_kubelet():
    assert catalog.plan_host(catalog.named("scheduler"), control_plane(os={"ID": "rocky"})).changes
    with pytest.raises(InputError, match="runs no kubelet"):
        catalog.plan_host(TOOLKIT, control_plane(kubelet=None))


def test_without_a_gpu_group_the_bus_counts_as_well_as_the_driver():
    no_driver = {"code": 127, "output": ""}
    assert machine(gpu=None, smi=smi_rows(("Tesla T4", 15109))).is_gpu
    assert machine(gpu=None, smi=no_driver, pci_cards=1).is_gpu
    assert not catalog.plan_host(TOOLKIT, machine(gpu=None, smi=no_driver, distribution="k0s")).changes


def test_steps_keep_their_own_order_and_an_unknown_one_is_refused():
    chosen = catalog.select(["scheduler, device-plugin", "toolkit"])
    assert [step.name for step in chosen] == ["toolkit", "device_plugin", "scheduler"]
    assert catalog.select(["verify"]) == []
    with pytest.raises(InputError, match="no step 'runtim'"):
        catalog.select(["runtim"])
