import pytest
import yaml

from gpuwright.controller.formats.edits.kubeadm import record, unrecord
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, edit_scheduler
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA

STOCK = (DATA / "cluster-configuration.yaml").read_text()
VOLUME = "\n  extraVolumes:\n  - hostPath: /a  # audit\n    mountPath: /a\n    name: a"


def cluster(version, scheduler=" {}"):
    return STOCK.replace("v1beta4", version).replace("scheduler: {}", f"scheduler:{scheduler}")


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (cluster("v1beta3"), {"config": SCHEDULER_CONFIG}),
        (cluster("v1beta4"), [{"name": "config", "value": SCHEDULER_CONFIG}]),
        (cluster("v1beta3", f'\n  extraArgs:\n    v: "2"{VOLUME}'), {"v": "2", "config": SCHEDULER_CONFIG}),
        (
            cluster("v1beta4", '\n  extraArgs:\n  - name: v\n    value: "2"'),
            [{"name": "v", "value": "2"}, {"name": "config", "value": SCHEDULER_CONFIG}],
        ),
    ],
    ids=["map", "list", "longer map", "longer list"],
)
def test_records_once_and_unrecords_to_the_same_text(text, arguments):
    recorded = record(text)
    assert yaml.safe_load(recorded)["scheduler"]["extraArgs"] == arguments
    assert record(recorded) == recorded
    assert unrecord(recorded) == unrecord(text) == text


def test_records_the_volume_that_the_manifest_gets():
    edit = edit_scheduler("s.yaml", (DATA / "kube-scheduler.yaml").read_bytes(), {}, extender_entry(1))
    spec = yaml.safe_load(edit.manifest)["spec"]
    host = spec["volumes"][-1]["hostPath"]
    expected = spec["containers"][0]["volumeMounts"][-1] | {
        "hostPath": host["path"],
        "pathType": host["type"],
    }
    assert yaml.safe_load(record(STOCK))["scheduler"]["extraVolumes"] == [expected]


def test_unrecord_leaves_another_configuration():
    text = cluster("v1beta3", "\n  extraArgs:\n    config: /site.yaml")
    assert unrecord(text) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cluster("v1beta3", "\n  extraArgs:\n    config: /c"), "line 12, column 5: the scheduler's config"),
        (cluster("v1beta4", "\n  extraArgs:\n  - {name: config, value: /c}"), "the scheduler's config"),
        (cluster("v1beta3", "\n  extraArgs:\n    policy-config-file: /p"), "policy-config-file is recorded"),
        (cluster("v1beta4", "\n  extraArgs:\n    v: x"), "extraArgs must be a list"),
        (cluster("v1beta4", VOLUME.replace("name: a", "name: gpuwright-scheduler")), "another volume"),
        (cluster("v9"), "not a version that gpuwright knows"),
        ("", "not a ClusterConfiguration"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_refuses(text, message):
    with pytest.raises(InputError, match=f"kubeadm-config .*{message}"):
        record(text)
