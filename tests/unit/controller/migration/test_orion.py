"""`gpuwright migrate` on manifests for OrionX."""

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.migration.translate import translate
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces import users

ASKED = {"VGPU": "1", "GMEM": "6000", "RATIO": "40", "RESERVED": "0"}
SHARE = {"gpu_mem": 6, "gpu_percent": 40, "on_demand": True}


def template(**variables):
    env = [{"name": f"ORION_{name}", "value": value} for name, value in variables.items()]
    container = {"image": "example/box:1", "resources": {"limits": {users.ORION_GPU: 1}}, "env": env}
    return {"template": {"spec": {"schedulerName": users.ORION_SCHEDULER, "containers": [container]}}}


def migrate(*resources):
    return translate(
        [("in.yaml", {"kind": kind, "metadata": {"name": "box"}, "spec": spec}) for kind, spec in resources]
    )


def test_a_kernel_and_a_deployment_ask_for_the_same_in_our_keys():
    settings, warnings = migrate(
        ("JupyterKernelTemplate", template(**ASKED)),
        ("JupyterKernelSpec", {"template": {"name": "box"}}),
        ("Deployment", template(**ASKED, CROSS_NODE="1")),
    )
    assert settings["gpuwright_kernels"] == {"box": {"image": "example/box:1", **SHARE}}
    assert settings["gpuwright_workspaces"] == {
        "box": {"kind": "ssh", "image": "example/box:1", "keys": [], **SHARE}
    }
    for said in (
        "ORION_CROSS_NODE is dropped",
        "schedulerName: dropped",
        "add public keys",
        "mode: on_demand",
    ):
        assert any(said in warning for warning in warnings)
    site = Settings.from_variables("all", settings)
    for keys in (site.kernels["box"], site.workspaces["box"]):
        assert users.gpu_limits(keys, defaults_of(site)) == {names.GPU_MEM: "6", names.GPU_PERCENT: "40"}
        assert users.wish(keys).labels() == {names.ON_DEMAND_LABEL: "true"}
        assert users.gpu_in_words(keys) == "6 GiB and 40% of a GPU, on demand"


@pytest.mark.parametrize(
    ("variables", "keys"),
    [
        ({"GMEM": 4096}, {"gpu_mem": 4}),
        ({"GMEM": " 4097", "RESERVED": "1", "RATIO": 100}, {"gpu_mem": 5, "gpu_percent": 100}),
        ({"GMEM": "3000", "VGPU": "2", "RATIO": "50"}, {"gpu_mem": 6, "gpu_count": 2}),
        ({"RATIO": "50"}, {}),
    ],
)
def test_each_variable_has_its_key(variables, keys):
    workspace = migrate(("Deployment", template(**variables)))[0]["gpuwright_workspaces"]["box"]
    assert workspace == {"kind": "ssh", "image": "example/box:1", "keys": [], **keys}


@pytest.mark.parametrize("bad", [{"GMEM": "6G"}, {"RATIO": "140"}, {"VGPU": "0"}, {"RESERVED": "no"}])
def test_a_value_that_is_no_number_in_range_is_named(bad):
    with pytest.raises(InputError, match=f"Deployment/box: .*ORION_{next(iter(bad))} must be a whole number"):
        migrate(("Deployment", template(**ASKED | bad)))


def test_another_deployment_is_not_made_a_workspace():
    with pytest.raises(InputError, match="no Deployment for OrionX"):
        migrate(("Deployment", {"template": {"spec": {"containers": [{"image": "web"}]}}}))
