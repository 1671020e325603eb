import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, configuration_paths, edit_scheduler
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.controller.steps.extender import second_scheduler
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA, changed_lines, regenerated, seeded

KUBEADM = (DATA / "kube-scheduler.yaml").read_bytes()
ENTRY = extender_entry(10276)
GROUP = "kubescheduler.config.k8s.io"
GPUSHARE = {
    "urlPrefix": "http://127.0.0.1:32766/gpushare-scheduler",
    "bindVerb": "bind",
    "enableHttps": False,
}
OTHER = {"urlPrefix": "http://other.example", "filterVerb": "filter"}


def manifest(*flags, tag="v1.34.3"):
    """The host's /srv/site is mounted at /site."""
    pod = yaml.safe_load(KUBEADM.replace(b"v1.34.3", tag.encode()))
    container = pod["spec"]["containers"][0]
    container["command"] += flags
    container["volumeMounts"].append({"name": "site", "mountPath": "/site/"})
    pod["spec"]["volumes"].append({"name": "site", "hostPath": {"path": "/srv/site"}})
    return yaml.safe_dump(pod).encode()


def site_config(version="v1", **fields):
    config = {"apiVersion": f"{GROUP}/{version}", "kind": "KubeSchedulerConfiguration", **fields}
    return {"/srv/site/c.yaml": b"# The site's own\n" + yaml.safe_dump(config).encode()}


def site_policy(**fields):
    return {"/srv/site/p.json": json.dumps({"kind": "Policy", "apiVersion": "v1", **fields}).encode()}


def edit(original, files=None, version=None):
    """Return the edit, after checking that a second run changes nothing."""
    once = edit_scheduler("s.yaml", original, files or {}, ENTRY, version)
    twice = edit_scheduler("s.yaml", once.manifest, {once.config_path: once.config}, ENTRY, version)
    assert (twice.manifest, twice.config, twice.config_path) == (once.manifest, once.config, once.config_path)
    return once


def command(result):
    container = yaml.safe_load(result.manifest)["spec"]["containers"][-1]
    return container.get("command", []) + container.get("args", [])


@pytest.mark.parametrize(("tag", "version"), [("v0.29.8", "v1"), ("v0.23.10", "v1beta3")])
def test_a_scheduler_plugins_tag_stands_for_its_kubernetes_release(tag, version):
    image = f"registry.k8s.io/scheduler-plugins/kube-scheduler:{tag}"
    original = manifest("--config=/site/c.yaml").replace(
        b"registry.k8s.io/kube-scheduler:v1.34.3", image.encode()
    )
    profiles = [{"plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}}]
    result = edit(original, site_config(version, profiles=profiles))
    config = yaml.safe_load(result.config)
    assert result.version == (1, int(tag.split(".")[1]))
    assert (config["profiles"], config["extenders"]) == (profiles, [ENTRY])
    assert yaml.safe_load(result.manifest)["spec"]["containers"][0]["image"] == image
    assert second_scheduler.image_for(image, f"v1.{result.version[1]}.0") == (image, result.version)


def test_a_kubeadm_manifest_only_gains_lines():
    result = edit(KUBEADM)
    assert changed_lines(KUBEADM, result.manifest) == [
        "+  annotations:",
        f"+    gpuwright.io/scheduler-config: {result.stamp}",
        f"+    - --config={SCHEDULER_CONFIG}",
        f"+    - mountPath: {SCHEDULER_CONFIG}",
        "+      name: gpuwright-scheduler",
        "+      readOnly: true",
        "+  - hostPath:",
        f"+      path: {SCHEDULER_CONFIG}",
        "+      type: File",
        "+    name: gpuwright-scheduler",
    ]
    assert result.config_path == SCHEDULER_CONFIG
    assert yaml.safe_load(result.config) == {
        "apiVersion": f"{GROUP}/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
        "leaderElection": {"leaderElect": True},
        "extenders": [ENTRY],
    }


def test_a_new_configuration_changes_the_stamp_alone():
    first = edit(KUBEADM)
    second = edit_scheduler("s.yaml", first.manifest, {SCHEDULER_CONFIG: first.config}, extender_entry(9))
    assert second.stamp != first.stamp
    assert second.manifest == first.manifest.replace(first.stamp.encode(), second.stamp.encode())
    assert yaml.safe_load(second.config)["extenders"] == [extender_entry(9)]


@pytest.mark.parametrize(
    ("tag", "version"),
    [
        ("v1.19.0", "v1beta1"),
        ("v1.21.14-aliyun.1", "v1beta1"),
        ("v1.22.4", "v1beta2"),
        ("1.23.6_vendor.2", "v1beta3"),
        (f"v1.24.3@sha256:{'0' * 64}", "v1beta3"),
        ("v1.25.0-eks-1-25-3", "v1"),
        ("v1.40.0", "v1"),
    ],
)
def test_the_tag_picks_the_version(tag, version):
    assert yaml.safe_load(edit(manifest(tag=tag)).config)["apiVersion"] == f"{GROUP}/{version}"


def test_a_digest_alone_needs_the_version_given():
    pinned = KUBEADM.replace(b":v1.34.3", b"@sha256:" + b"1" * 64).replace(b"k8s.io/", b"example:5000/")
    with pytest.raises(InputError, match="line 17, column 5: the image has no tag"):
        edit(pinned)
    assert edit(pinned, version=(1, 30)).version == (1, 30)


def test_before_1_19_it_is_a_policy():
    result = edit(manifest(tag="v1.16.9"))
    assert command(result)[-1] == f"--policy-config-file={result.config_path}"
    assert json.loads(result.config) == {
        "kind": "Policy",
        "apiVersion": "v1",
        "extenders": [ENTRY | {"httpTimeout": 30_000_000_000}],
    }


def test_carries_the_flags_that_config_silences():
    flags = "--kubeconfig /k --profiling=false --leader-elect=false"
    flags += " --kube_api_qps=75.5 --scheduler-name=s --port=0"
    config = yaml.safe_load(edit(manifest(*flags.split(), tag="v1.21.2")).config)
    assert config["clientConnection"] == {"kubeconfig": "/k", "qps": 75.5}
    assert (config["enableProfiling"], config["leaderElection"]) == (False, {"leaderElect": False})
    assert config["profiles"] == [{"schedulerName": "s"}]
    assert config["healthzBindAddress"] == config["metricsBindAddress"] == "127.0.0.1:10251"


def test_our_file_follows_an_upgrade():
    old = edit(manifest("--port=0", tag="v1.21.2"))
    new = edit(old.manifest.replace(b"v1.21.2", b"v1.25.0"), {SCHEDULER_CONFIG: old.config})
    assert new.config == edit(manifest(tag="v1.25.0")).config
    assert "--port=0" not in command(new)


def test_merges_into_the_configuration_that_the_mounts_lead_to():
    profiles = [{"schedulerName": "batch", "plugins": {"score": {"disabled": [{"name": "*"}]}}}]
    original = manifest("--config", "/site/c.yaml", "--profiling=false")
    files = site_config(profiles=profiles, extenders=[GPUSHARE, OTHER])
    result = edit(original, files)
    assert [result.config_path] == configuration_paths("s.yaml", original) == list(files)
    assert len(changed_lines(original, result.manifest)) == 2
    assert result.config.startswith(b"# The site's own\n")
    assert yaml.safe_load(result.config) == yaml.safe_load(files[result.config_path]) | {
        "extenders": [OTHER, ENTRY],
        "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
    }


def test_mounts_a_configuration_that_was_never_mounted():
    result = edit(manifest("--config=/srv/site/c.yaml"), site_config())
    volume = yaml.safe_load(result.manifest)["spec"]["volumes"][-1]
    assert volume["hostPath"] == {"path": "/srv/site/c.yaml", "type": "File"}


@pytest.mark.parametrize(("tag", "version"), [("v1.26.0", "v1beta2"), ("v1.30.0", "v1")])
def test_a_sites_version_moves_only_when_it_must(tag, version):
    result = edit(manifest("--config=/site/c.yaml", tag=tag), site_config("v1beta2"))
    assert yaml.safe_load(result.config)["apiVersion"] == f"{GROUP}/{version}"


@pytest.mark.parametrize("tag", ["v1.21.2", "v1.30.0"])
def test_a_policy_of_extenders_becomes_a_configuration(tag):
    files = site_policy(extenders=[GPUSHARE, OTHER | {"enableHttps": True, "httpTimeout": 1_500_000_000}])
    result = edit(manifest("--policy-config-file", "/site/p.json", tag=tag), files)
    assert command(result) == command(edit(manifest()))
    converted = OTHER | {"enableHTTPS": True, "httpTimeout": "1500ms"}
    assert yaml.safe_load(result.config)["extenders"] == [converted, ENTRY]


def test_a_policy_with_rules_stays_while_it_can():
    files = site_policy(predicates=[{"name": "HostName"}])
    result = edit(manifest("--policy-config-file=/site/p.json", tag="v1.22.4"), files)
    assert result.config_path == "/srv/site/p.json"
    assert json.loads(result.config).keys() == {"kind", "apiVersion", "predicates", "extenders"}
    with pytest.raises(InputError, match="holds more than extenders"):
        edit(manifest("--policy-config-file=/site/p.json", tag="v1.23.0"), files)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"s.yaml line 17, column 5: the configuration /srv/site/c.yaml.* was not found"),
        (
            site_config(extenders=[OTHER | {"bindVerb": "b"}]),
            "c.yaml line 4, column 3: another extender binds",
        ),
        (
            site_config(extenders=[{"managedResources": ENTRY["managedResources"]}]),
            "another extender manages",
        ),
        (site_config("v1beta2", profiles=[{"plugins": {}}]), "1.34 does not read this apiVersion"),
        (site_config(extenders="x"), "extenders must be a list"),
        ({"/srv/site/c.yaml": KUBEADM}, "not a KubeSchedulerConfiguration"),
    ],
)
def test_refuses_a_configuration(files, message):
    with pytest.raises(InputError, match=message):
        edit(manifest("--config=/site/c.yaml"), files)


@pytest.mark.parametrize(
    ("original", "message"),
    [
        (b"", "not a Pod"),
        (KUBEADM.replace(b"kube-scheduler", b"etcd"), "no container runs kube-scheduler"),
        (manifest(tag="v1.15.0"), "1.15 is not supported"),
        (manifest("--config=$(FILE)"), "not a plain absolute path"),
        (manifest("--kube-api-burst=many"), "--kube-api-burst cannot go into"),
        (manifest("--policy-configmap=p", tag="v1.21.2"), "from a ConfigMap"),
        (manifest("--config=/site/c.yaml", tag="v1.17.0"), "before 1.19"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_manifest(original, message):
    with pytest.raises(InputError, match=rf"^s.yaml line \d+, column \d+: .*{message}"):
        edit(original)


def test_edits_inside_a_shell_wrapper():
    pod = yaml.safe_load(KUBEADM)
    script = "exec /bin/kube-scheduler --policy-config-file=/p --kubeconfig '/k c' 2>&1 | tee /kube-scheduler"
    pod["spec"]["containers"][0]["command"] = ["/bin/sh", "-c", script]
    result = edit(yaml.safe_dump(pod).encode())
    assert command(result)[2] == (
        f"exec /bin/kube-scheduler --kubeconfig '/k c' --config={SCHEDULER_CONFIG} 2>&1 | tee /kube-scheduler"
    )
    assert yaml.safe_load(result.config)["clientConnection"] == {"kubeconfig": "/k c"}


@seeded
@given(
    st.sampled_from([{}, {"annotations": None}, {"annotations": {}}, {"annotations": {"a": "b"}}]),
    st.sampled_from([0, 1, 4]),
    st.booleans(),
    st.sampled_from(["block", "mixed", "json"]),
    st.sampled_from([2, 4]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_shape_keeps_what_is_not_ours(metadata, split, sidecar, style, indent, newline):
    pod = yaml.safe_load(KUBEADM)
    pod["metadata"] |= metadata
    container = pod["spec"]["containers"][0]
    container["command"], container["args"] = container["command"][:split], container["command"][split:]
    pod["spec"]["containers"][:0] = [{"name": "logs", "image": "tail:v9.9"}] * sidecar
    if style == "json":
        text = json.dumps(pod, indent=indent)
    else:
        text = yaml.safe_dump(pod, indent=indent, default_flow_style=None if style == "mixed" else False)
    result = edit(text.replace("\n", newline).encode())

    assert result.config == edit_scheduler("s.yaml", KUBEADM, {}, ENTRY).config
    assert result.manifest.count(b"\n") == result.manifest.count(newline.encode())
    after = yaml.safe_load(result.manifest)
    scheduler = after["spec"]["containers"][-1]
    assert (scheduler["args"] or scheduler["command"]).pop() == f"--config={SCHEDULER_CONFIG}"
    assert scheduler["volumeMounts"].pop()["name"] == after["spec"]["volumes"].pop()["name"]
    assert after["metadata"]["annotations"].pop("gpuwright.io/scheduler-config") == result.stamp
    pod["metadata"]["annotations"] = metadata.get("annotations") or {}
    assert after == pod


def test_a_manifest_that_kubeadm_rebuilt_is_stamped_only_for_a_new_configuration():
    first = edit(KUBEADM)
    rebuilt, files = regenerated(first.manifest, "v1.35.0"), {SCHEDULER_CONFIG: first.config}
    assert edit(rebuilt, files).manifest == rebuilt
    moved = edit_scheduler("s.yaml", rebuilt, files, extender_entry(9))
    assert moved.stamp.encode() in moved.manifest
    # The configuration was written, and the manifest that restarts the scheduler was not.
    resumed = edit_scheduler("s.yaml", first.manifest, {SCHEDULER_CONFIG: moved.config}, extender_entry(9))
    assert moved.stamp.encode() in resumed.manifest
