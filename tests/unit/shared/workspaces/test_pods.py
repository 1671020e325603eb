"""The pods of kernels and the gateway, as the settings shape them."""

import json

import pytest

from gpuwright.controller.config.settings import PREFIX, Settings
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared import pins
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces import gateway


def read(**given):
    return Settings.from_variables("gpu1", {PREFIX + name: value for name, value in given.items()}).located()


def pods(**given):
    """Return the shared gateway's pod, and each kernel's, by name."""
    objects = {item["kind"]: item for item in gateway.gateway_objects(defaults_of(read(**given)))}
    specs = {key: text for key, text in objects["ConfigMap"]["data"].items() if key.endswith(".kernel.json")}
    return {
        "gateway": objects["Deployment"]["spec"]["template"]["spec"],
        **{
            key.split(".")[1]: json.loads(text)["metadata"]["process_proxy"]["config"]["pod"]
            for key, text in specs.items()
        },
    }


@pytest.mark.parametrize("pod", ["gateway", "tensorflow"])
def test_a_sites_taints_are_tolerated(pod):
    found = pods(tolerations="sku=gpu:NoSchedule, example.com/team, nvidia.com/gpu:NoSchedule")[pod]
    assert found["tolerations"][-2:] == [
        {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},
        {"key": "example.com/team", "operator": "Exists"},
    ]
    assert [one["key"] for one in found["tolerations"]].count("nvidia.com/gpu") == 1


@pytest.mark.parametrize("taint", ["sku=gpu:noschedule", "=gpu", "sku=gpu:NoSchedule-", "a=b=c"])
def test_a_misspelt_taint_is_refused(taint):
    with pytest.raises(InputError, match=r"gpuwright_tolerations: expected a taint as KEY\[=VALUE\]"):
        read(tolerations=[taint])


def test_a_kernel_pulls_with_the_sites_secrets():
    assert pods(image_pull_secrets=["hub"])["tensorflow"]["imagePullSecrets"] == [{"name": "hub"}]


def test_default_limits_reach_every_container_and_never_fall_below_a_request():
    kernels = {"plain": {}, "large": {"cpu": 8, "memory": "32Gi"}, "own": {"memory_limit": "1Gi"}}
    found = pods(kernels=kernels, default_cpu_limit=2, default_memory_limit="4Gi")
    limits = {name: pod["containers"][0]["resources"]["limits"] for name, pod in found.items()}
    assert {name: (own["cpu"], own["memory"]) for name, own in limits.items()} == {
        "gateway": ("1", "1Gi"),
        "plain": ("2", "4Gi"),
        "large": ("8", "32Gi"),
        "own": ("2", "1Gi"),
    }
    assert "limits" not in pods()["gateway"]["containers"][0]["resources"]


def test_pytorch_is_a_choice_that_follows_the_mirrors():
    kernels = {"torch": {"image": "PyTorch"}, "tf": {"image": "tensorflow"}}
    found = pods(kernels=kernels, kernel_image="own.example/tf:1", image_mirrors={"quay.io": "m.example/q"})
    assert found["torch"]["containers"][0]["image"] == pins.PYTORCH_IMAGE.replace("quay.io", "m.example/q")
    assert found["tf"]["containers"][0]["image"] == "own.example/tf:1"


def test_pytorch_is_offered_only_to_those_who_ask():
    assert list(read().all_kernels()) == ["tensorflow"]
    assert {name: one.image for name, one in read().all_kernels("pytorch").items()} == {
        "pytorch": pins.PYTORCH_IMAGE
    }
    declared = read(kernels={"a": {}, "b": {"image": "pytorch", "gpu_mem": 8}})
    assert list(declared.all_kernels("pytorch")) == ["b"]
    assert list(declared.all_kernels("own/image:1")) == ["a", "b"]


def test_a_kernel_has_shared_memory_beyond_the_runtimes_64_mib():
    pod = pods()["tensorflow"]
    [name] = [one["name"] for one in pod["containers"][0]["volumeMounts"] if one["mountPath"] == "/dev/shm"]
    assert {"name": name, "emptyDir": {"medium": "Memory"}} in pod["volumes"]
