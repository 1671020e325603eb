"""Nodes that serve no GPU, and keeping NVIDIA's GPU Operator off ours."""

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.doctor import rivals
from gpuwright.controller.doctor.run import all_findings
from gpuwright.controller.planning import gpu_operator
from gpuwright.controller.steps.labels import plan as labels
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from tests.unit.builders import changes_of, machine, node, objects_of, world
from tests.unit.controller.doctor.test_run import fleet

SHARING = labels.wanted(machine())
WHOLE = labels.wanted(machine(settings={"mode": "exclusive"}))
SERVING = node("gpu1", labels=SHARING, allocatable={names.GPU_MEM: "28"})
WORKER = {
    "namespace": "nvidia",
    "name": "gpu-operator-node-feature-discovery-worker",
    "pods": 1,
    "images": [],
}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (SERVING, None),
        (node("gpu1", labels=WHOLE, allocatable={names.WHOLE_GPU: "2"}), None),
        (node("gpu1"), "lacks the labels"),
        (node("gpu1", labels=SHARING, allocatable={names.GPU_MEM: "0"}), f"offers no {names.GPU_MEM}"),
        (node("gpu1", labels=WHOLE), f"offers no {names.WHOLE_GPU}"),
        (SERVING | {"status": SERVING["status"] | {"conditions": []}}, "not ready"),
        (SERVING | {"spec": {"taints": [{"key": names.UNVERIFIED_TAINT, "effect": "NoSchedule"}]}}, "taint"),
    ],
)
def test_a_node_that_serves_no_gpu_is_a_problem(item, cause):
    site = fleet(nodes=[node("cp1"), item], objects=objects_of("device_plugin", Settings()))
    problems = [one for one in all_findings(site) if one.severity == "problem"]
    assert [(one.check, one.host, cause in one.evidence) for one in problems] == (
        [("no_gpu_offered", "gpu1", True)] if cause else []
    )


@pytest.mark.parametrize(
    ("present", "cluster", "value"),
    [
        ({}, {"daemon_sets": [WORKER]}, "false"),
        ({}, {"namespaces": ["nvidia-gpu-operator"]}, "false"),
        ({}, {}, None),
        ({names.MODE_LABEL: "share"}, {"daemon_sets": [WORKER]}, None),
        ({gpu_operator.LABEL: "true"}, {"daemon_sets": [WORKER]}, None),
        ({names.MODE_LABEL: "share", gpu_operator.LABEL: "false"}, {}, "false"),
    ],
    ids=["new", "no-daemon-set-yet", "no-operator", "set-up-earlier", "the-sites-choice", "kept"],
)
def test_a_new_node_is_closed_to_the_operator(present, cluster, value):
    (change,) = changes_of(labels.plan(world(machine(), nodes=[node("gpu1", labels=present)], **cluster)))
    assert change.actions[-1].objects[0]["metadata"]["labels"].get(gpu_operator.LABEL) == value
    assert (gpu_operator.LABEL in change.previous_state["labels"]["gpu1"]) == bool(value)


def test_the_refusal_and_the_warning_name_the_operators_label():
    claimed = world(machine(), nodes=[node("gpu1", allocatable={names.WHOLE_GPU: "2"})], daemon_sets=[WORKER])
    with pytest.raises(InputError, match=f"{gpu_operator.LABEL}=false"):
        list(labels.plan(claimed))
    assert [gpu_operator.LABEL in one.fix for one in rivals.in_cluster(claimed.cluster)] == [True]
