"""What the simulated nvidia-container-runtime does to a container's configuration."""

import pytest

from gpuwright.lab.nvidia.inject import LIBCUDA, SMI, RefusedError, inject

UUIDS = ["GPU-a", "GPU-b"]


def container(*env, devices=()):
    return {"process": {"env": list(env)}, "linux": {"devices": [{"path": path} for path in devices]}}


def cards(config):
    return [device["path"] for device in config["linux"]["devices"] if device["path"][-1].isdigit()]


@pytest.mark.parametrize(
    ("values", "minors"),
    [
        (["all"], [0, 1]),
        (["none"], []),
        (["1"], [1]),
        (["GPU-b,0"], [0, 1]),
        (["all", "GPU-a"], [0]),
    ],
)
def test_the_last_value_chooses_the_cards(values, minors):
    config = container(*(f"NVIDIA_VISIBLE_DEVICES={value}" for value in values))
    inject(config, UUIDS, "")
    assert cards(config) == [f"/dev/nvidia{minor}" for minor in minors]
    assert "/usr/bin/nvidia-smi" in [mount["destination"] for mount in config["mounts"]]


@pytest.mark.parametrize("env", ["HOME=/", "NVIDIA_VISIBLE_DEVICES=", "NVIDIA_VISIBLE_DEVICES=void"])
def test_a_container_that_asks_for_nothing_is_left_alone_even_by_a_broken_driver(env):
    config = container(env)
    inject(config, UUIDS, "no-driver")
    assert config == container(env)


def test_a_node_from_a_device_plugin_is_not_added_twice():
    config = container("NVIDIA_VISIBLE_DEVICES=1", devices=["/dev/nvidia1"])
    inject(config, UUIDS, "")
    assert cards(config) == ["/dev/nvidia1"]


@pytest.mark.parametrize(
    ("capabilities", "got"),
    [
        ("compute", {LIBCUDA}),
        ("utility", {SMI}),
        ("", {LIBCUDA, SMI}),
        ("all", {LIBCUDA, SMI}),
        ("video", set()),
    ],
)
def test_the_capabilities_choose_the_drivers_files(capabilities, got):
    config = container("NVIDIA_VISIBLE_DEVICES=0", f"NVIDIA_DRIVER_CAPABILITIES={capabilities}")
    inject(config, UUIDS, "")
    assert cards(config) == ["/dev/nvidia0"]
    assert {mount["destination"] for mount in config["mounts"]} & {LIBCUDA, SMI} == got


def test_only_the_control_nodes_that_the_host_has_are_passed_on():
    config = container("NVIDIA_VISIBLE_DEVICES=0")
    inject(config, UUIDS, "", ["/dev/nvidiactl"])
    assert [device["path"] for device in config["linux"]["devices"]] == ["/dev/nvidiactl", "/dev/nvidia0"]


@pytest.mark.parametrize(("capability", "got"), [("CAP_CHOWN", []), ("CAP_SYS_ADMIN", ["/dev/nvidia0"])])
def test_a_hardened_toolkit_obeys_the_variable_only_in_a_privileged_container(capability, got):
    config = container("NVIDIA_VISIBLE_DEVICES=0")
    config["process"]["capabilities"] = {"bounding": [capability]}
    inject(config, UUIDS, "", settings={"accept-nvidia-visible-devices-envvar-when-unprivileged": False})
    assert (cards(config), "mounts" in config) == (got, bool(got))


@pytest.mark.parametrize(
    ("wanted", "fault", "message"),
    [
        ("2", "", "device error: 2: unknown device"),
        ("GPU-c", "", "device error: GPU-c: unknown device"),
        ("0", "no-driver", "driver not loaded"),
        ("none", "mismatch", "version mismatch"),
        ("all", "lost-card", "gpu is lost"),
    ],
)
def test_refusals(wanted, fault, message):
    with pytest.raises(RefusedError, match=message):
        inject(container(f"NVIDIA_VISIBLE_DEVICES={wanted}"), UUIDS, fault)
