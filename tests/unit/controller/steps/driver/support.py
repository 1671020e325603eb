"""Hosts with and without a driver."""

from gpuwright.controller.steps.driver import plan as step
from gpuwright.controller.steps.driver.order import InstallDriver
from tests.unit.builders import actions_of, changes_of, installed, machine

T4, V100, K80, H200, GH200, B200 = 0x1EB8, 0x1DB4, 0x102D, 0x2335, 0x2342, 0x2901
DEBIAN = {"ID": "debian", "VERSION_ID": "13", "VERSION_CODENAME": "trixie"}
UBUNTU = {"ID": "ubuntu", "ID_LIKE": "debian", "VERSION_ID": "24.04", "VERSION_CODENAME": "noble"}
ROCKY = {"ID": "rocky", "ID_LIKE": "rhel centos fedora", "VERSION_ID": "9.6"}
RUNNING = "550.163.01"
PARTS = ("nvidia-kernel-dkms", "nvidia-smi", "libnvidia-encode1")
BROKEN = {"code": 9, "output": "NVIDIA-SMI has failed"}


def working(driver=None, **facts):
    found = {"cards": [T4, T4], "kernel": "6.1.0-9", "packages": installed(f"{RUNNING}-2", PARTS, held=True)}
    return machine(**{"os": DEBIAN, "driver": found | (driver or {}), **facts})


def bare(driver=None, **facts):
    nothing = {"smi": {"code": 127, "output": ""}, "kubelet": None, "containerd": None, "docker": None}
    return working({"packages": {}, **(driver or {})}, **(nothing | facts))


def entry(number, wanted, previous=None, proven=False, run="r1"):
    drivers = [version and {"version": version, "flavour": "proprietary"} for version in (wanted, previous)]
    record = {"wanted": drivers[0], "previous": drivers[1], "proven": proven, "was_held": False}
    return {"number": number, "run": run, "step": "driver", "summary": "", "files": [], "driver": record}


def order_of(planned):
    (install,) = actions_of(planned, InstallDriver)
    return install.order


def kinds(change):
    return [type(action).__name__ for action in change.actions]


def last_change(host):
    return changes_of(step.plan(host))[-1]
