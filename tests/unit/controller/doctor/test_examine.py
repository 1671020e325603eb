"""The host's side, on a made-up /sys and /proc."""

import json
import os

import pytest

from gpuwright.controller.doctor.model import Container, Examination
from gpuwright.host import examine

UID = "0a1b2c3d-0000-4000-8000-00000000abcd"
ID = "c0ffee" * 10 + "0123"
CGROUPFS = f"0::/kubepods/besteffort/pod{UID}/{ID}\n"
SYSTEMD = f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope\n"
ALL = {"NVIDIA_VISIBLE_DEVICES": "all"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def device(root, address, kind, number, driver=None, vendor="0x10de"):
    folder = root / "bus/pci/devices" / address
    write(folder, {"vendor": f"{vendor}\n", "class": f"{kind}\n", "device": f"{number}\n"})
    if driver:
        (folder / "driver").symlink_to(f"../../drivers/{driver}")


def process(root, pid, namespace, environment, *, cgroup=CGROUPFS, argv=("sleep",), control=True):
    folder = root / str(pid)
    entries = "".join(f"{name}={value}\0" for name, value in environment.items())
    write(folder, {"environ": entries, "cgroup": cgroup, "cmdline": "\0".join(argv), "ns/net": ""})
    write(folder, {"root/dev/nvidia0": ""} if control else {})
    (folder / "ns/mnt").symlink_to(f"mnt:[{namespace}]")


@pytest.fixture
def proc(tmp_path):
    process(tmp_path, 1, 1, ALL)
    return tmp_path


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Return a function that writes a fake program. Only those programs are on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, script):
        write(tmp_path, {name: f"#!/bin/sh\n{script}\n"})
        os.chmod(tmp_path / name, 0o755)

    return install


def test_a_bare_host(tmp_path):
    expected = {"loaded_version": None, "nouveau_cards": [], "nvswitches": 0, "secure_boot": False}
    assert examine.kernel(str(tmp_path)) == expected


def test_the_bus(tmp_path):
    write(tmp_path, {"module/nvidia/version": "550.163.01\n"})
    device(tmp_path, "0000:01:00.0", "0x030200", "0x2330", "nvidia")
    device(tmp_path, "0000:02:00.0", "0x030000", "0x2330", "nouveau")
    device(tmp_path, "0000:03:00.0", "0x068000", "0x22a3")
    device(tmp_path, "0000:04:00.0", "0x068000", "0x22a3", "vfio-pci")
    device(tmp_path, "0000:05:00.0", "0x068000", "0x0373", "forcedeth")
    device(tmp_path, "0000:06:00.0", "0x068000", "0x7113", vendor="0x8086")
    facts = examine.kernel(str(tmp_path))
    assert facts["loaded_version"] == "550.163.01"
    assert facts["nouveau_cards"] == ["0000:02:00.0"]
    assert facts["nvswitches"] == 1


@pytest.mark.parametrize(("firmware", "shim", "enforced"), [(1, 0, True), (0, 0, False), (1, 1, False)])
def test_secure_boot(tmp_path, firmware, shim, enforced):
    values = {examine._SECURE_BOOT: firmware, examine._VALIDATION_OFF: shim}
    write(tmp_path / "firmware/efi/efivars", {name: f"\x06\0\0\0{value:c}" for name, value in values.items()})
    assert examine.kernel(str(tmp_path))["secure_boot"] is enforced


@pytest.mark.parametrize(("name", "signer"), [("nvidia", "Some Key"), ("nvidia-current", "")])
def test_the_module_on_disk(program, name, signer):
    assert examine.module() is None
    program(
        "modinfo", f'[ "$1" = {name} ] && printf "filename:  /n.ko\\nsigner:  {signer}\\nversion:  550.1\\n"'
    )
    assert examine.module() == {"path": "/n.ko", "version": "550.1", "signed": bool(signer)}


def test_fabric_manager(program, proc):
    assert examine.fabric_manager(str(proc)) == {"version": None, "running": False}
    program("nv-fabricmanager", "echo 'Fabric Manager version is : 550.163.01'")
    write(proc, {"9/comm": "nv-fabricmanage\n"})
    assert examine.fabric_manager(str(proc)) == {"version": "550.163.01", "running": True}


@pytest.mark.parametrize("cgroup", [CGROUPFS, SYSTEMD])
def test_a_container_is_listed_once_and_without_its_secrets(proc, cgroup):
    for pid in (20, 100):
        process(proc, pid, 2, {**ALL, "HOSTNAME": "train-0", "TOKEN": "hunter2"}, cgroup=cgroup)
    (found,) = examine.containers(str(proc))
    expected = Container(pid=20, id=ID[:12], pod_uid=UID, hostname="train-0", booked=False, ours=False)
    assert found == expected.model_dump()


def test_what_is_not_listed(proc):
    process(proc, 10, 1, ALL)
    process(proc, 11, 2, ALL, control=False)
    process(proc, 12, 3, {"HOSTNAME": "privileged"})
    (proc / "13").mkdir()  # It has ended meanwhile.
    assert examine.containers(str(proc)) == []


def test_bookings_our_plugin_and_plain_containers_are_told_apart(proc):
    process(proc, 10, 2, {**ALL, "ALIYUN_COM_GPU_MEM_IDX": "0"})
    process(proc, 11, 3, ALL, argv=["nvidia-smi"])
    process(proc, 12, 3, ALL, argv=["python3", "-m", "gpuwright.services.device_plugin.plugin"])
    process(proc, 13, 4, ALL, cgroup=f"0::/system.slice/docker-{ID}.scope\n")
    found = [(one["booked"], one["ours"], one["pod_uid"]) for one in examine.containers(str(proc))]
    assert found == [(True, False, UID), (False, True, UID), (False, False, None)]


def test_the_node_agent_is_ours(proc):
    process(proc, 10, 2, ALL, argv=["python3", "-m", "gpuwright.services.node_agent.agent"])
    assert [one["ours"] for one in examine.containers(str(proc))] == [True]


def test_a_pod_cannot_write_to_the_operators_terminal(proc):
    process(proc, 10, 2, {**ALL, "HOSTNAME": "a\x1b[2J\nb"})
    assert examine.containers(str(proc))[0]["hostname"] == "a?[2J?b"


def test_the_answer_is_what_the_controller_expects(program, proc, monkeypatch):
    process(proc, 10, 2, ALL)
    monkeypatch.setattr(examine, "_processes", lambda _: [str(proc / "10")])
    seen = Examination.model_validate_json(json.dumps(examine.examine({})))
    assert seen.kernel == os.uname().release
    assert [container.pid for container in seen.containers] == [10]
