"""Workspaces and kernels on several cards, and with whole cards of a mixed node."""

import pytest
from pydantic import ValidationError

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.planning import modes
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.requests import size_of
from gpuwright.shared.workspaces import placing, planning
from gpuwright.shared.workspaces.workspace_settings import Workspace
from tests.unit.builders import node
from tests.unit.controller.steps.workspaces.test_plan import SSH, blueprint, kernel_configs
from tests.unit.services import builders


def gpu_node(name, mode, *sizes):
    labels = modes.labels_for(Settings(mode=mode)) | {
        names.MODEL_LABEL: "T4",
        names.COUNT_LABEL: str(len(sizes)),
    }
    made = node(name, labels=labels)
    made["metadata"]["annotations"] = builders.node(name, *sizes, mixed=mode == "mixed")["metadata"][
        "annotations"
    ]
    return made


NODES = [gpu_node("one", "mixed", 40), gpu_node("two", "mixed", 14, 14), gpu_node("three", "share", 7, 7, 7)]


def best(residents=(), **keys):
    return placing.best_node(blueprint(SSH | keys), NODES, residents)["metadata"]["name"]


def test_the_extender_reads_a_workspaces_pod_as_it_was_asked_for():
    size = size_of(planning.objects(blueprint(SSH | {"gpu_mem": 8, "gpu_count": 2}))[-1]["spec"]["template"])
    assert (size.units, size.cards) == (4, 2)


def test_a_notebook_passes_the_count_to_its_kernels_and_not_to_its_server():
    made = planning.objects(blueprint({"kind": "jupyter", "gpu_mem": 8, "gpu_count": 2}))
    (config,) = kernel_configs(next(item for item in made if item["kind"] == "ConfigMap")).values()
    assert (config["labels"][names.GPU_COUNT], config["asks"]) == ("2", "4 GiB of each of 2 GPUs")
    assert names.GPU_COUNT not in made[-1]["spec"]["template"]["metadata"]["labels"]


def test_the_home_goes_to_a_node_with_enough_cards():
    assert best(gpu_mem=20, gpu_count=2) == "two"
    assert best(gpu_mem=3, gpu_count=3) == "three"
    assert best(gpu_mem=None, gpus=2) == "two"
    shares = [builders.pod(f"p{i}", 1, on="two", card=f"GPU-two-{i}") for i in range(2)]
    assert best(shares, gpu_mem=None, gpus=1) == "one"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"gpu_mem": 7, "gpu_count": 2}, "7 GiB cannot be divided evenly over 2 cards.*Ask for 6 or 8 GiB"),
        ({"gpu_mem": 4, "gpu_count": 4}, "no node that could run it has more than 3 cards"),
        ({"gpu_mem": None, "gpus": 3}, "no node that could run it has more than 2 cards"),
        ({"gpu_mem": 30, "gpu_count": 2}, "15 GiB of each of 2 GPUs, but no node offers that"),
    ],
)
def test_a_request_that_no_node_can_grant_is_refused_with_its_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        best(**keys)


def test_a_count_needs_a_share():
    with pytest.raises(ValidationError, match="give gpu_mem too"):
        Workspace(kind="jupyter", gpu_count=2)
