"""`gpuwright migrate`."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gpuwright.cli.main import app
from gpuwright.shared.errors import InputError

TEXT = (Path(__file__).parent / "data/operator.yaml").read_text()
KERNEL = {
    "display_name": "Training",
    "gpu_mem": 3,
    "cpu": "1",
    "cpu_limit": "6",
    "memory": "12Gi",
    "memory_limit": "12Gi",
    "env": {"RUN_NAME": "{{ 1 + 1 }}"},
}
SETTINGS = {
    "gpuwright_kernels": {"train": KERNEL},
    "gpuwright_default_kernel": "train",
    "gpuwright_kernel_idle_timeout": 30,
    "gpuwright_workspaces": {"ann": {"kind": "jupyter", "kernels": ["train"]}},
}


@pytest.fixture
def migrate(tmp_path):
    def run(content, *options):
        (tmp_path / "in.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(
            app, ["migrate", str(tmp_path / "in.yaml"), *options], catch_exceptions=False
        )

    return run


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        json.dumps({"kind": "List", "items": list(yaml.safe_load_all(TEXT))[::-1]}, indent="\t"),
    ],
    ids=["plain", "windows", "list"],
)
def test_the_four_resources_become_settings(migrate, content):
    assert json.loads(migrate(content, "--json").stdout)["settings"] == SETTINGS


def test_each_difference_has_a_warning_and_no_secret_is_repeated(migrate):
    result = migrate(TEXT)
    for place in (
        *(
            f"JupyterGateway/vision: spec.{key}"
            for key in ("image", "logLevel", "cullIdleTimeout", "cullInterval")
        ),
        *(f"JupyterKernelSpec/train: spec.{key}" for key in ("image", "command")),
        *(
            f"train-pod: spec.template.{key}"
            for key in ("metadata.team", "spec.restartPolicy", "spec.hostNetwork")
        ),
        *(f"JupyterNotebook/ann: spec.{key}" for key in ("auth", "template")),
    ):
        assert f"{place}: " in result.stderr
    assert "hunter2" not in result.output
    assert "RUN_NAME: !unsafe '{{ 1 + 1 }}'" in result.stdout


def test_a_kernel_without_a_share_gets_none(migrate):
    settings = json.loads(migrate(TEXT.replace("aliyun.com/gpu-mem: 3", ""), "--json").stdout)["settings"]
    assert settings["gpuwright_kernels"]["train"]["gpu_mem"] == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "There is no JupyterGateway"),
        ("kind: A\nspec:\n\tb: 1", "line 3, column 1: a tab"),
        (f"```yaml\n{TEXT}```", "line 1, column 1: a backtick"),
        ("kind: [", "line 2, column 1"),
        (TEXT.replace("---\n", ""), "line 12: a key is repeated"),
        (f"{TEXT}---\n{TEXT}", "given twice"),
        (TEXT.replace("    name: train-pod", "    name: other"), "no JupyterKernelTemplate default/other"),
        (TEXT.replace("gpu-mem: 3", "gpu-mem: much"), "JupyterKernelSpec/train: gpu_mem: expected"),
        (TEXT.replace("[train]", "train"), "spec.kernels: expected a list"),
        ("&a [*a]", "over 200000 values"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_input_is_refused_with_its_cause(migrate, content, cause):
    with pytest.raises(InputError, match=cause):
        migrate(content)


def resource(kind, name, namespace=None, **spec):
    about = {"name": name, "namespace": namespace}
    return {"apiVersion": "kubeflow.tkestack.io/v1alpha1", "kind": kind, "metadata": about, "spec": spec}


def notebook(name, pod=None, **container):
    return resource("JupyterNotebook", name, template={"spec": {"containers": [container], **(pod or {})}})


@pytest.fixture
def translated(migrate):
    def run(*resources):
        answer = json.loads(migrate(yaml.safe_dump_all(resources), "--json").stdout)
        settings = {name.removeprefix("gpuwright_"): value for name, value in answer["settings"].items()}
        return settings, "\n".join(answer["warnings"])

    return run


@pytest.mark.parametrize(
    ("old", "language", "new"),
    [
        ("elyra/kernel-r:2.5.1", "R", {"image": "elyra/kernel-r:3.3.0", "language": "r"}),
        ("elyra/kernel-scala:2.6.0", None, {"image": "elyra/kernel-scala:3.3.0", "language": "scala"}),
        (
            "m.example/elyra/kernel-spark-py:2.6.0",
            "python",
            {"image": "m.example/elyra/kernel-spark-py:3.3.0"},
        ),
        (None, "r", {"image": "docker.io/elyra/kernel-r:3.3.0", "language": "r"}),
        ("ccr.ccs.tencentyun.com/kubeflow-oteam/jupyter-kernel-py:2.5.0", "python3", {}),
        ("elyra/kernel-tf-gpu-py:3.3.0", "python", {}),
        ("own.example/kernel-r:2.0", "r", {"image": "own.example/kernel-r:2.0", "language": "r"}),
    ],
)
def test_an_old_stock_image_is_replaced_by_one_of_its_language(translated, old, language, new):
    settings, warnings = translated(resource("JupyterKernelSpec", "k", image=old, language=language))
    assert settings["kernels"]["k"] == {**new, "gpu_mem": 0}
    assert "JupyterKernelSpec/k: spec.image: " in warnings


def test_a_gateways_built_in_default_kernel_is_kept(translated):
    settings, _ = translated(resource("JupyterGateway", "g", defaultKernel="r_kubernetes"))
    assert settings["default_kernel"] == "r_kubernetes"
    assert settings["kernels"]["r_kubernetes"]["image"] == "docker.io/elyra/kernel-r:3.3.0"


def test_where_a_pod_runs_and_how_it_pulls_are_carried_over(translated):
    model = {"key": "nvidia.com/gpu.product", "operator": "In", "values": ["Tesla-T4"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [model, {"key": "zone", "operator": "Exists"}]}]}
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": "gpu2"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "imagePullSecrets": [{"name": "hub"}],
        "tolerations": [
            {"key": "sku", "value": "gpu", "effect": "NoSchedule"},
            {"key": "team", "operator": "Exists"},
            {"operator": "Exists"},
        ],
    }
    limits = {"nvidia.com/gpu": 1, "memory": "1288490188800m"}
    settings, warnings = translated(notebook("ann", pod, resources={"limits": limits}))
    own = {"gpu_model": "Tesla-T4", "node": "gpu2", "gpus": 1, "memory": "1229Mi", "memory_limit": "1229Mi"}
    assert settings == {
        "workspaces": {"ann": {"kind": "jupyter", **own}},
        "tolerations": ["sku=gpu:NoSchedule", "team"],
        "image_pull_secrets": ["hub"],
    }
    assert "tolerations[2]: dropped" in warnings
    assert "matchExpressions[1]: dropped" in warnings


def test_a_notebook_without_a_gateway_keeps_the_libraries_of_its_image(translated):
    settings, _ = translated(
        notebook("ann", image="own.example/lab:1", command=["jupyter", "lab"]),
        notebook("bob", image="jupyter/scipy-notebook:2021-10-20"),
        notebook("cat", image="jupyter/base-notebook"),
    )
    assert settings["kernels"] == {
        "tensorflow": {},
        "ann-image": {"image": "own.example/lab:1", "entrypoint": False, "gpu_mem": 0},
        "bob-image": {"image": "quay.io/jupyter/scipy-notebook:2025-12-31", "gpu_mem": 0},
    }
    assert settings["default_kernel"] == "tensorflow"
    assert [one.get("kernels") for one in settings["workspaces"].values()] == [
        ["ann-image"],
        ["bob-image"],
        None,
    ]


def test_a_namespace_is_kept_only_if_all_share_it(translated):
    first = resource("JupyterKernelSpec", "a", "vision")
    assert translated(first, resource("JupyterKernelSpec", "b", "vision"))[0]["namespace"] == "vision"
    settings, warnings = translated(first, resource("JupyterKernelSpec", "b", "speech"))
    assert "namespace" not in settings
    assert "JupyterKernelSpec/a: metadata.namespace: dropped" in warnings


def test_the_label_that_divides_a_share_is_carried_over(migrate):
    container = {"name": "kernel", "resources": {"limits": {"aliyun.com/gpu-mem": 8}}}
    template = {"metadata": {"labels": {"aliyun.com/gpu-count": "2"}}, "spec": {"containers": [container]}}
    documents = list(yaml.safe_load_all(TEXT))
    next(one for one in documents if one["kind"] == "JupyterKernelTemplate")["spec"]["template"] = template
    kernel = json.loads(migrate(yaml.safe_dump_all(documents), "--json").stdout)["settings"][
        "gpuwright_kernels"
    ]
    assert (kernel["train"]["gpu_mem"], kernel["train"]["gpu_count"]) == (8, 2)
