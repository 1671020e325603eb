"""The driver step, with real apt, systemd and reboots around a simulated driver."""

import pytest

from gpuwright.lab import CardSpec, HostSpec, LabSpec, Role
from gpuwright.lab.nvidia.driver import VERSIONS
from tests.lab.site import Site, changed, eventually

OLD, NEW = VERSIONS
BOX = LabSpec(hosts=(HostSpec("box", Role.STANDALONE, (CardSpec(),)),), bare=True)
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
BREAKER = "/etc/systemd/system/nvidia-devices.service.d"


@pytest.fixture
def box(labs, tmp_path):
    return Site(labs.get(BOX, fresh=True), tmp_path)


def version(site, host):
    return site.sh(host, "nvidia-smi -i 0 --query-gpu=driver_version --format=csv,noheader").strip()


def cordoned(site):
    return [node["metadata"]["name"] for node in site.get("nodes") if node["spec"].get("unschedulable")]


@pytest.mark.full
def test_a_first_driver_needs_no_reboot_and_remove_leaves_it(box):
    before, boot = box.files("box"), box.sh("box", BOOT_ID)
    plan = box.json("plan")
    assert {change["step"] for change in plan["changes"]} == {"driver"}
    assert "toolkit" in plan["later"]
    assert box.files("box") == before

    checks = box.json("apply", "--yes")["checks"]
    assert {(check["name"], check["status"]) for check in checks} == {
        ("driver", "passed"),
        ("runtime", "passed"),
        ("docker", "passed"),
    }
    assert (version(box, "box"), box.sh("box", BOOT_ID)) == (OLD, boot)
    assert {"nvidia-smi", "nvidia-kernel-dkms", "libnvidia-ml1"} <= set(
        box.sh("box", "apt-mark showhold").split()
    )
    assert "Inst nvidia-smi" not in box.sh("box", "apt-get --simulate dist-upgrade")
    assert not box.json("plan")["changes"]

    assert "driver stays installed" in box.gpuwright("remove", "--yes").stdout
    assert box.files("box") == before
    assert not box.sh("box", "apt-mark showhold; ls -d /var/lib/gpuwright /etc/modprobe.d/gpuw*", check=False)
    assert version(box, "box") == OLD


@pytest.mark.full
def test_the_cards_are_taken_from_nouveau_by_a_reboot(box, engine):
    box.sh("box", "touch /etc/lab/nouveau")
    box.lab.reboot("box")
    assert "rebooted to take the cards from nouveau" in box.apply(engine, "driver", fails=True).text
    assert not box.sh("box", "ls -d /var/lib/gpuwright", check=False)
    box.set(allow_disruption=True)
    box.apply(engine, "driver")
    assert version(box, "box") == OLD
    assert box.sh("box", "systemctl is-active nvidia-persistenced") == "active\n"


@pytest.mark.full
def test_rollback_brings_the_earlier_version_back(box, engine):
    box.apply(engine, "driver")
    box.set(allow_disruption=True, driver_version="580")
    box.apply(engine, "driver")
    assert version(box, "box") == NEW
    assert not changed(box.playbook("driver"))
    box.undo(engine, "rollback")
    assert version(box, "box") == OLD
    assert "nvidia-smi" in box.sh("box", "apt-mark showhold")


@pytest.mark.full
def test_an_upgrade_rolls_and_a_node_that_fails_stays_cordoned(labs, tmp_path, engine):
    site = Site(labs.get(LabSpec(), fresh=True), tmp_path)
    try:
        upgrade(site, engine)
    finally:
        site.lab.down()


def upgrade(site, engine):
    pod = site.pod("job")
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template}
    site.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec})
    site.lab.kubectl("rollout", "status", "deployment/job", "--timeout=180s")

    def jobs():
        return {
            one["metadata"]["name"]: one["spec"].get("nodeName") for one in site.get("pods", "-l", "test=job")
        }

    started = jobs()
    site.set(allow_disruption=True, driver_version="570")
    assert f"Its versions: {NEW}, {OLD}." in site.apply(engine, "driver", fails=True).text
    assert (jobs(), cordoned(site)) == (started, [])

    site.set(driver_version=NEW)
    site.sh("gpu2", f"mkdir {BREAKER}; printf '[Service]\\nExecStartPre=/usr/bin/false\\n' >{BREAKER}/x.conf")
    assert f"gpu2: the driver {NEW} does not work" in site.apply(engine, "driver", fails=True).text
    assert (version(site, "gpu1"), cordoned(site)) == (NEW, ["gpu2"])
    eventually(lambda: set(jobs().values()) == {"gpu1"}, "the jobs to move")
    assert not jobs().keys() & started.keys()
    site.apply(engine, "labels", fails=True)
    assert cordoned(site) == ["gpu2"]

    boot = site.sh("gpu1", BOOT_ID)
    site.sh("gpu2", f"rm -r {BREAKER}")
    site.apply(engine, "driver")
    assert (version(site, "gpu2"), cordoned(site), site.sh("gpu1", BOOT_ID)) == (NEW, [], boot)
    site.assert_pods_schedule("gpu2")
