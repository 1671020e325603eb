import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning.model import Record
from gpuwright.controller.planning.survey import DRIVER_KEY, NOUVEAU_BLACKLIST, PERSISTENCE_DROP_IN
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import catalog
from gpuwright.controller.steps.driver import plan as step
from gpuwright.controller.steps.driver import sources
from gpuwright.controller.steps.driver import undo as driver
from gpuwright.controller.steps.driver.order import HoldPackages, ProveDriver
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared.changes import Disruption
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.actions import PatchObject
from tests.unit.builders import actions_of, changes_of, installed, node, notes_of, world, written
from tests.unit.controller.steps.driver.support import (
    B200,
    BROKEN,
    DEBIAN,
    GH200,
    H200,
    K80,
    PARTS,
    ROCKY,
    RUNNING,
    T4,
    UBUNTU,
    V100,
    bare,
    entry,
    kinds,
    last_change,
    order_of,
    working,
)

LIST, STANZAS = "/etc/apt/sources.list", "/etc/apt/sources.list.d/ubuntu.sources"


@pytest.mark.parametrize(
    ("system", "cards", "settings", "version", "module"),
    [
        (DEBIAN, [T4], {}, "550", "nvidia-kernel-dkms"),
        ({**DEBIAN, "VERSION_ID": "12"}, [V100], {}, "535", "nvidia-kernel-dkms"),
        (DEBIAN, [GH200], {}, "550", "nvidia-open-kernel-dkms"),
        (UBUNTU, [T4], {}, "580", "nvidia-headless-580-server-open"),
        (UBUNTU, [T4, V100], {}, "580", "nvidia-headless-580-server"),
        (UBUNTU, [T4], {"driver_modules": "proprietary"}, "580", "nvidia-headless-580-server"),
        (UBUNTU, [0x3400], {"driver_version": 620}, "620", "nvidia-headless-620-server-open"),
        (ROCKY, [B200], {"driver_version": "570.211.01"}, "570.211.01", "kmod-nvidia-open-dkms"),
        (ROCKY, [V100], {}, "580", "kmod-nvidia-latest-dkms"),
    ],
)
def test_the_cards_and_the_system_choose_the_driver(system, cards, settings, version, module):
    order = order_of(step.plan(bare({"cards": cards}, os=system, settings=settings)))
    assert (order.version, order.packages[0]) == (version, module)


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        (bare({"cards": [T4, K80]}), r"10de:102d \(Kepler or older\) has no maintained"),
        (bare({"cards": [B200]}), "570 or later, and the default for its OS is 550"),
        (bare({"cards": [H200]}, os={**DEBIAN, "VERSION_ID": "12"}), "550 or later"),
        (bare({"cards": [V100]}, settings={"driver_version": 595}), "535 to 580, and gpuwright_driver_v"),
        (bare({"cards": [V100, B200]}, os=UBUNTU), "no one kernel module"),
        (bare({"cards": [V100]}, settings={"driver_modules": "open"}), "is open: .* takes proprietary"),
        (bare({"cards": [0x3400]}, os=UBUNTU), "needs a branch named"),
        (bare({"secure_boot": True}), "Secure Boot .* `mokutil --import"),
        (bare(os={**ROCKY, "VERSION_ID": "10.1"}), "cuda-rhel10.repo .* gpuwright_driver_key_fingerprint"),
        (bare(os={**ROCKY, "VERSION_ID": "11"}), "or name a branch"),
        (bare({"nvswitches": 4}), "Fabric Manager"),
        (bare(os={**ROCKY, "VERSION_ID": "7"}, settings={"driver_version": 580}), "knows no driver"),
        (bare(os={"ID": "sles"}), "must run Debian"),
        (working({"run_installer": True}, settings={"driver_version": 580}), r"\.run installer"),
        (working({"packages": {}}, settings={"driver_version": 580}), "from no package"),
        (working({"cards": []}, settings={"driver_version": 580}), "no NVIDIA card"),
        (working(settings={"driver_version": 580, "driver_modules": "open"}), "would stay beside"),
    ],
)
def test_refusals_come_while_planning(host, cause):
    with pytest.raises(InputError, match=f"^gpu1: .*{cause}"):
        catalog.plan_host(catalog.named("driver"), host)


@pytest.mark.parametrize("asked", [None, 550, "550.163", RUNNING])
def test_a_working_driver_is_left_alone(asked):
    awkward = {"run_installer": True, "secure_boot": True, "cards": [K80]}
    assert not list(step.plan(working(awkward, settings={"driver_version": asked})))


@pytest.mark.parametrize(
    "host",
    [
        working(smi=BROKEN),
        working(smi=BROKEN, settings={"driver_version": 580}),
        working(smi=BROKEN, journal=[entry(1, "550"), entry(2, "550", proven=True)]),
        bare({"packages": installed("550.1.1-1", ["nvidia-kernel-dkms"])}),
        bare({"run_installer": True}),
        bare({"loaded_version": RUNNING}),
        bare({"cards": []}),
    ],
)
def test_a_broken_driver_is_reported_and_not_replaced(host):
    with pytest.raises(GpuwrightError, match="Fix the driver"):
        list(step.plan(host))


def test_a_first_driver_disturbs_nothing_and_ends_the_stage():
    find, install = changes_of(step.plan(bare()))
    assert (find.before_drain, install.consent_reason, install.ends_stage) == (True, "", True)
    assert kinds(install) == ["Record", "GuardedEdit", "InstallDriver", "ProveDriver", "Record"]
    assert written([install]) == {NOUVEAU_BLACKLIST: b"blacklist nouveau\noptions nouveau modeset=0\n"}


def test_nouveau_costs_a_reboot_but_no_drain_where_there_is_no_node():
    change = last_change(bare({"nouveau_cards": ["0000:3b:00.0"]}))
    assert kinds(change)[2:5] == ["InstallDriver", "RebuildInitramfs", "Reboot"]
    assert (change.disruption, change.drains, bool(change.consent_reason)) == (Disruption.REBOOT, False, True)


@pytest.mark.parametrize("control_plane", [False, True])
def test_an_upgrade_drains_lifts_the_holds_and_keeps_the_flavour(control_plane):
    change = last_change(working(settings={"driver_version": 580}, control_plane=control_plane))
    assert kinds(change)[2:] == ["HoldPackages", "InstallDriver", "Reboot", "ProveDriver", "Record"]
    assert (change.drains, change.one_host_at_a_time, change.ends_stage) == (True, control_plane, False)
    assert "libnvidia-encode1" in order_of([change]).followers
    assert f"-nvidia-kernel-dkms {RUNNING}-2\n" in change.diff
    assert "+nvidia-kernel-dkms 580.* (held)\n" in change.diff


def test_ubuntu_with_nvswitches_gets_fabric_manager_and_persistence():
    kernel = {"boot_kernels": ["6.1.0-9", "6.1.0-10"], "packages": installed("6", ["linux-image-generic"])}
    planned = list(step.plan(bare({"nvswitches": 6, **kernel}, os=UBUNTU)))
    order = order_of(planned)
    assert order.packages[-2:] == ["nvidia-fabricmanager-580", "libnvidia-nscq-580"]
    assert order.tools == ["linux-headers-6.1.0-9"]
    assert order.extras == ["linux-headers-6.1.0-10", "linux-headers-generic"]
    assert actions_of(planned, ProveDriver)[0].units[-1] == "nvidia-fabricmanager.service"
    assert b" --persistence-mode" in written(planned)[PERSISTENCE_DROP_IN]


def test_the_rhel_family_gets_nvidias_repository():
    planned = list(step.plan(bare({"kernel": "5.14.0-570.el9.aarch64"}, os=ROCKY, architecture="aarch64")))
    assert order_of(planned).tools[0] == "kernel-devel-5.14.0-570.el9"
    assert written(planned)[DRIVER_KEY].url.endswith("/repos/rhel9/sbsa/D42D0685.pub")
    assert b"/rhel9/sbsa\n" in written(planned)[sources.DNF_SOURCE]
    assert b"\ngpgcheck=1\n" in written(planned)[sources.DNF_SOURCE]


@pytest.mark.parametrize(
    ("system", "path", "text", "added"),
    [
        (
            DEBIAN,
            LIST,
            "deb [arch=amd64] http://m/d trixie main non-free-firmware # x\n"
            "deb http://m/d trixie-backports main\n",
            b"deb [arch=amd64] http://m/d trixie contrib non-free\n",
        ),
        (
            DEBIAN,
            LIST,
            "deb http://m trixie main\ndeb http://m trixie non-free contrib non-free-firmware",
            None,
        ),
        (
            UBUNTU,
            STANZAS,
            "Types: deb\nURIs: http://m\nSuites: noble noble-updates\n"
            "Components: main restricted\nSigned-By: /k\n",
            b"deb [signed-by=/k] http://m noble multiverse\n"
            b"deb [signed-by=/k] http://m noble-updates multiverse\n",
        ),
    ],
)
@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_missing_components_come_from_the_hosts_own_mirror(system, path, text, added, saved):
    host = bare({"archives": [path]}, os=system, files={path: saved(text).encode()})
    assert written(step.plan(host)).get(sources.APT_SOURCE) == added


def test_an_interrupted_upgrade_resumes_and_remembers_where_it_began():
    change = last_change(working(smi=BROKEN, journal=[entry(1, "580", RUNNING)]))
    assert (order_of([change]).version, change.drains) == ("580", True)
    assert change.actions[-1].fields["driver"] == entry(2, "580", RUNNING, proven=True)["driver"]


def test_a_node_stays_cordoned_until_its_driver_is_proven():
    drained = node("gpu1")
    drained["metadata"]["annotations"] = {"gpuwright.io/cordoned": "true"}
    host = working(journal=[entry(1, "580", RUNNING)])
    planned = list(labels.plan(world(host, nodes=[drained])))
    assert not actions_of(planned, PatchObject)
    assert "stays cordoned" in notes_of(planned)[0]
    assert kinds(last_change(host)) == ["ProveDriver", "Record"]
    proven = working(journal=[entry(1, "580", RUNNING), entry(2, "580", RUNNING, proven=True)])
    assert actions_of(labels.plan(world(proven, nodes=[drained])), PatchObject)


def test_rollback_goes_back_a_version_and_takes_failed_attempts_along():
    journal = [entry(1, "535", proven=True), entry(2, "550", "535.1.1", run="r2")]
    journal += [entry(3, "550", "535.1.1", run="r3"), entry(4, "550", "535.1.1", proven=True, run="r3")]
    change = changes_of(driver.plan(Scope("r3", False), working(journal=journal)))[-1]
    assert (order_of([change]).version, change.drains) == ("535.1.1", True)
    assert change.actions[-1] == Record({"undoes": [2, 3, 4]})
    assert not actions_of([change], ProveDriver)[0].hold  # The earlier driver was not held.


@pytest.mark.parametrize(("run", "previous"), [(None, "535.1.1"), ("r1", None)])
def test_no_undo_leaves_a_host_without_a_driver(run, previous):
    planned = list(driver.plan(Scope(run, False), working(journal=[entry(1, "550", previous, proven=True)])))
    assert changes_of(planned)[0].actions == [HoldPackages(sorted(PARTS), False), Record({"undoes": [1]})]
    assert "stays installed" in notes_of(planned)[0]


@pytest.mark.parametrize("value", [580.1, "58", "580; reboot", "latest", True, "580.95.05-1"])
def test_an_invalid_version_is_refused(value):
    with pytest.raises(InputError, match="gpuwright_driver_version: expected"):
        Settings.from_variables("gpu1", {"gpuwright_driver_version": value})
