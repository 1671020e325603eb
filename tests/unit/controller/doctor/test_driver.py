import pytest

from gpuwright.controller.doctor import driver
from gpuwright.shared.gpu.smi import Fault
from tests.unit.builders import machine, smi_rows
from tests.unit.controller.doctor.support import DKMS, examination, outline

NOT_LOADED = {"code": 9, "output": "NVIDIA-SMI has failed"}
ONE_CARD = smi_rows(("Tesla T4", 15109))


@pytest.mark.parametrize("check", [driver.fault, driver.nouveau, driver.secure_boot, driver.fabric_manager])
def test_a_healthy_host_has_no_finding(check):
    assert list(check(machine(pci_cards=2), examination())) == []


@pytest.mark.parametrize(
    ("code", "output", "check"),
    [
        (127, "nvidia-smi: No such file or directory", "no_driver"),
        (9, "NVIDIA-SMI has failed", "no_driver"),
        (12, "no libnvidia-ml.so", "no_driver"),
        (18, "Failed to initialize NVML: Driver/library version mismatch", "version_mismatch"),
        (6, "No devices were found", "no_card"),
        (15, "Unable to determine the device handle for GPU1", "lost_card"),
        (124, "nvidia-smi did not finish within 20 s", "smi_hangs"),
        (8, "A power cable is loose", "smi_fails"),
    ],
)
@pytest.mark.parametrize("seen", [examination(), None])
def test_each_fault_is_a_problem_in_nvidia_smis_own_words(code, output, check, seen):
    (finding,) = driver.fault(machine(smi={"code": code, "output": output}), seen)
    assert outline([finding]) == [(check, "gpu1", "problem")]
    assert output in finding.evidence


def test_every_fault_has_a_fix():
    assert set(driver._CHECK_AND_FIX) == set(Fault)


def test_a_card_that_is_only_on_the_pci_bus_is_lost():
    (finding,) = driver.fault(machine(smi=ONE_CARD, pci_cards=2), examination())
    assert finding.check == "lost_card"
    assert "the PCI bus has 2 cards, and nvidia-smi lists 1" in finding.evidence


def test_a_mismatch_gives_both_versions():
    host = machine(smi={"code": 18, "output": "Driver/library version mismatch"})
    (finding,) = driver.fault(host, examination(loaded_version="535.104.05"))
    assert "loaded: 535.104.05; on disk for 6.8.0: 550.163.01" in finding.evidence


def test_nouveau_is_named_with_the_card_that_it_holds():
    (finding,) = driver.nouveau(machine(smi=NOT_LOADED), examination(nouveau_cards=["0000:3b:00.0"]))
    assert finding.severity == "problem"
    assert "0000:3b:00.0" in finding.evidence


@pytest.mark.parametrize(
    ("enabled", "loaded", "path", "signed", "severities"),
    [
        (True, True, "/kernel/nvidia.ko", True, []),
        (True, True, DKMS, True, ["note"]),
        (True, True, DKMS, False, ["problem"]),
        (True, False, DKMS, True, ["problem"]),
        (True, False, None, False, ["problem"]),
        (False, False, DKMS, False, []),
    ],
)
def test_secure_boot(enabled, loaded, path, signed, severities):
    seen = examination(
        secure_boot=enabled,
        loaded_version="550.163.01" if loaded else None,
        module=path and {"path": path, "version": "550.163.01", "signed": signed},
    )
    host = machine(smi=ONE_CARD if loaded else NOT_LOADED)
    assert [finding.severity for finding in driver.secure_boot(host, seen)] == severities


def test_cards_that_answer_prove_a_loaded_module():
    seen = examination(secure_boot=True, loaded_version=None, module=None)
    assert list(driver.secure_boot(machine(), seen)) == []


@pytest.mark.parametrize(
    ("version", "evidence", "fix"),
    [
        (None, "is not installed", "Install nvidia-fabricmanager at the driver's version (550.163.01)"),
        ("535.104.05", "535.104.05 is not running, and the driver is 550.163.01", "Install"),
        ("550.163.01", "Fabric Manager is not running", "Run `systemctl enable --now"),
    ],
)
def test_nvswitches_need_fabric_manager(version, evidence, fix):
    seen = examination(nvswitches=6, fabric_manager={"version": version, "running": False})
    (finding,) = driver.fabric_manager(machine(), seen)
    assert finding.severity == "problem"
    assert evidence in finding.evidence
    assert finding.fix.startswith(fix)


def test_fabric_manager_may_run_from_a_container():
    seen = examination(nvswitches=6, fabric_manager={"version": None, "running": True})
    assert list(driver.fabric_manager(machine(), seen)) == []
