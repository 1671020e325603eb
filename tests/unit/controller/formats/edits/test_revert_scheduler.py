import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from tests.unit.controller.formats.edits.support import regenerated, reverted, seeded
from tests.unit.controller.formats.edits.test_scheduler import (
    GPUSHARE,
    KUBEADM,
    OTHER,
    edit,
    manifest,
    site_config,
    site_policy,
)

PATH = "/etc/kubernetes/manifests/kube-scheduler.yaml"


def test_a_manifest_keeps_its_layout():
    def foreign(content):
        return content.replace(b"    image:", b"    # Louder\n    - --v=4  # for now\n    image:")

    after = edit(KUBEADM).manifest
    assert reverted(PATH, KUBEADM, after, foreign(after)) == foreign(KUBEADM)


@pytest.mark.parametrize("covered", [False, True])
def test_a_manifest_that_kubeadm_rebuilt_keeps_its_new_image(covered):
    before = (
        KUBEADM.replace(b"ath: /etc/kubernetes/scheduler.conf", b"ath: /etc/kubernetes")
        if covered
        else KUBEADM
    )
    current = regenerated(edit(KUBEADM).manifest, "v1.35.0")
    assert reverted(PATH, before, edit(before).manifest, current) == KUBEADM.replace(b"v1.34.3", b"v1.35.0")


@pytest.mark.parametrize(
    ("flag", "was", "now", "returns"),
    [
        ("--policy-config-file=/site/p.json", "v1.21.2", "v1.22.4", True),
        ("--policy-config-file=/site/p.json", "v1.21.2", "v1.23.6", False),
        ("--policy-config-file=/site/p.json", "v1.21.2", "latest", False),
        ("--port=0", "v1.24.3", "v1.25.3", False),
    ],
)
def test_a_flag_returns_only_to_a_scheduler_that_takes_it(flag, was, now, returns):
    before = manifest(flag, tag=was)
    after = edit(before, site_policy(extenders=[GPUSHARE])).manifest
    result = reverted(PATH, before, after, regenerated(after, now))
    assert (flag.encode() in result) is returns
    assert b"gpuwright" not in result


def test_a_volume_that_another_container_mounts_stays():
    after = edit(KUBEADM).manifest
    pod = yaml.safe_load(after)
    mount = {"name": "gpuwright-scheduler", "mountPath": "/c"}
    pod["spec"]["containers"].append({"name": "reader", "volumeMounts": [mount]})
    spec = yaml.safe_load(reverted(PATH, KUBEADM, after, yaml.safe_dump(pod).encode()))["spec"]
    assert spec["volumes"] == pod["spec"]["volumes"]
    assert spec["containers"][0] == yaml.safe_load(KUBEADM)["spec"]["containers"][0]


def test_our_configuration_goes_unless_others_added_to_it():
    after = edit(KUBEADM).config
    assert reverted(SCHEDULER_CONFIG, None, after, after.replace(b"30s", b"5s") + b"\n") is None
    left = yaml.safe_load(reverted(SCHEDULER_CONFIG, None, after, after + b"parallelism: 4\n"))
    assert list(left) == ["apiVersion", "kind", "clientConnection", "parallelism"]


def test_the_extender_that_ours_replaced_returns():
    files = site_config(extenders=[GPUSHARE, OTHER])
    result = edit(manifest("--config=/site/c.yaml"), files)
    before, current = files[result.config_path], result.config.replace(b"30s", b"5s") + b"parallelism: 4\n"
    left = reverted(result.config_path, before, result.config, current)
    assert left.startswith(b"# The site's own\n")
    assert yaml.safe_load(left) == yaml.safe_load(before) | {"parallelism": 4, "extenders": [OTHER, GPUSHARE]}


def test_a_policy_keeps_a_later_extender():
    files = site_policy(predicates=[{"name": "HostName"}])
    result = edit(manifest("--policy-config-file=/site/p.json", tag="v1.22.4"), files)
    before, current = files[result.config_path], json.loads(result.config)
    current["extenders"].append(OTHER)
    left = reverted(result.config_path, before, result.config, json.dumps(current).encode())
    assert json.loads(left) == json.loads(before) | {"extenders": [OTHER]}


def add_flag(pod):
    command = pod["spec"]["containers"][-1]["command"]
    if command[0] == "sh":
        command[-1] += " --v=4"
    else:
        command.insert(1, "--v=4")


FOREIGN = [
    add_flag,
    lambda pod: pod["metadata"].setdefault("annotations", {}).update(team="a"),
    lambda pod: pod["spec"]["containers"][-1].update(image="kube-scheduler:v1.35.0"),
    lambda pod: pod["spec"]["containers"].insert(0, {"name": "logs", "image": "tail"}),
    lambda pod: pod["spec"]["volumes"].append({"name": "scratch", "emptyDir": {}}),
]


@seeded
@given(
    st.booleans(),
    st.sampled_from([yaml.safe_dump, json.dumps, lambda pod: yaml.safe_dump(pod, default_flow_style=None)]),
    st.lists(st.sampled_from(FOREIGN), min_size=1, unique=True),
)
def test_a_manifest_is_left_with_the_foreign_edit_alone(shell, dump, edits):
    alone = yaml.safe_load(KUBEADM)
    if shell:
        container = alone["spec"]["containers"][0]
        container["command"] = ["sh", "-c", " ".join(container["command"])]
    before = dump(alone).encode()
    after = edit(before).manifest
    current = yaml.safe_load(after)
    for foreign in edits:
        foreign(alone)
        foreign(current)
    assert yaml.safe_load(reverted(PATH, before, after, dump(current).encode())) == alone
