"""`gpuwright migrate`."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gpuwright.cli.main import app
from gpuwright.errors import InputError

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
