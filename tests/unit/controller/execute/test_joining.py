"""Credentials, kubeadm on a host, the pod network's manifest, and removing the taint."""

import codecs
import hashlib
import json
import types
from datetime import UTC, datetime

import pytest
import yaml

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute import joining, pod_network
from gpuwright.controller.planning.checks import NEW_NODE
from gpuwright.controller.planning.model import EnterCluster, Plan
from gpuwright.controller.steps import catalog
from gpuwright.controller.verify import admission
from gpuwright.controller.verify import run as verification
from gpuwright.controller.verify.model import Check, Report
from gpuwright.host import journal, kubeadm
from gpuwright.host.system import Failure, Result
from gpuwright.shared import names, pins
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import InputError
from tests.unit.builders import machine, node, smi_rows, world

MANIFEST = (
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: net}\ndata: {since: 2020-01-01, net: 10.244.0.0/16}\n"
)


def join(name, control_plane=False):
    return EnterCluster([{"kind": "JoinConfiguration"}], name, False, control_plane)


def plans(**joins):
    return {host: Plan([Change("join", "", [action])]) for host, action in joins.items()}


@pytest.fixture
def fleet():
    """Return a fleet that records kubectl's arguments, the objects created, and the requests to hosts."""
    seen = world(machine(settings={"cluster": True}), nodes=[node("old"), node("gpu1")])
    fleet = types.SimpleNamespace(
        commands=[], created=[], requests={}, credentials=None, kubectl_hosts=["cp1"]
    )

    def must(*arguments):
        fleet.commands.append(arguments)
        return "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration"

    fleet.cluster = types.SimpleNamespace(
        get_each=lambda *_: ([node("old")], [{"data": {"kubeconfig": "public"}}]),
        get=lambda *_: [{"metadata": {"ownerReferences": [{"name": "bootstrap-token-owner1"}]}}],
        create=fleet.created.append,
        must=must,
    )
    fleet.inventory, fleet.forget, fleet.machine = seen.inventory, lambda _: None, lambda _: seen.machines[0]
    fleet.required_cluster, fleet.cluster_survey = lambda: fleet.cluster, lambda: seen.cluster
    fleet.remote = lambda _: types.SimpleNamespace(call=fleet.requests.__setitem__)
    return fleet


def test_credentials_are_short_lived_reach_kubeadm_in_its_file_and_are_deleted(fleet):
    action = join("new", control_plane=True)
    joining.create_credentials(fleet, plans(gpu1=action))
    credentials, token = fleet.join_credentials, fleet.created[0]["stringData"]
    assert 0 < (datetime.fromisoformat(token["expiration"]) - datetime.now(UTC)).total_seconds() <= 900
    joining.enter(fleet, "gpu1", action)
    config = yaml.safe_load(fleet.requests["kubeadm"]["config"])
    assert config["discovery"]["tlsBootstrapToken"] == f"{token['token-id']}.{token['token-secret']}"
    assert config["controlPlane"]["certificateKey"] in fleet.requests["share_certificates"]["config"]
    joining.revoke_credentials(fleet)
    assert fleet.commands[-1][-3:] == (
        f"bootstrap-token-{credentials.name}",
        "kubeadm-certs",
        "bootstrap-token-owner1",
    )
    public = str([fleet.commands, fleet.requests["kubeadm"]["arguments"], action, credentials])
    assert credentials.secret not in public
    assert credentials.certificate_key not in public


@pytest.mark.parametrize("joins", [{"gpu1": join("old")}, {"gpu1": join("twin"), "gpu2": join("twin")}])
def test_a_name_that_is_taken_is_refused_before_a_token_is_made(fleet, joins):
    with pytest.raises(InputError, match="has that name"):
        joining.create_credentials(fleet, plans(**joins))
    assert fleet.created == []


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host in a folder, whose kubeadm fails after doing ``host.work``."""
    monkeypatch.setattr(journal, "ROOT", str(tmp_path))
    for name in ("KUBELET", "ADMIN", "AUTHORITY", "API_SERVER", "STARTED"):
        monkeypatch.setattr(kubeadm, name, str(tmp_path / name))
    monkeypatch.setattr(kubeadm, "TRACES", [str(tmp_path / "AUTHORITY")])
    monkeypatch.setattr(kubeadm, "SCRATCH", str(tmp_path))
    monkeypatch.setattr(kubeadm, "processes", lambda name: [])
    monkeypatch.setattr(kubeadm, "must", lambda argv: "")
    host = types.SimpleNamespace(folder=tmp_path, runs=[], work=lambda: None)

    def run(argv, timeout):
        host.runs.append(argv)
        host.work()
        return Result(1, "", "token abcdef.0123456789abcdef was refused")

    monkeypatch.setattr(kubeadm, "run", run)
    host.join = lambda: kubeadm.enter_here({"arguments": ["join"], "config": "secret", "timeout": 1})
    return host


def test_a_join_that_stops_at_its_checks_can_be_tried_again_and_leaves_no_token(host):
    with pytest.raises(Failure, match="token <hidden> was refused"):
        host.join()
    assert [path.name for path in host.folder.iterdir()] == ["lock"]


def test_a_join_that_fails_half_way_is_remembered_and_never_run_again(host):
    host.work = (host.folder / "AUTHORITY").touch
    with pytest.raises(Failure, match="kubeadm join failed"):
        host.join()
    assert kubeadm.membership()["interrupted"]
    with pytest.raises(Failure, match="kubeadm was not run"):
        host.join()
    assert len(host.runs) == 1


def load(tmp_path, content, **settings):
    (tmp_path / "net.yaml").write_bytes(content)
    return pod_network.load(Settings(pod_network=str(tmp_path / "net.yaml"), **settings))


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + MANIFEST.replace("\n", " \r\n").encode(),
        MANIFEST.encode("utf-16"),
        f"---\n# nothing\n---\n{MANIFEST}---\n".encode(),
        json.dumps({"kind": "List", "items": [yaml.load(MANIFEST, yaml.BaseLoader)]}).encode(),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, content):
    assert load(tmp_path, content) == [yaml.load(MANIFEST, yaml.BaseLoader)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no object"),
        (b"<html>404</html>", "document 1 lacks"),
        (b"a: [", "is not a YAML manifest"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, content)


def test_the_default_manifest_is_checked_and_gets_the_pod_subnet(monkeypatch):
    monkeypatch.setattr(pod_network, "_download", lambda *_: MANIFEST.encode())
    with pytest.raises(InputError, match=f"{pins.POD_NETWORK_SHA256} is expected"):
        pod_network.load(Settings())
    monkeypatch.setattr(pins, "POD_NETWORK_SHA256", hashlib.sha256(MANIFEST.encode()).hexdigest())
    assert pod_network.load(Settings(pod_subnet="172.20.0.0/16"))[0]["data"]["net"] == "172.20.0.0/16"


SOUND = dict.fromkeys(("driver", "ordinary_pod", "cuda"), "passed")


def taint(fleet):
    fleet.cluster_survey().nodes[1]["spec"]["taints"] = [{"key": names.UNVERIFIED_TAINT}]


@pytest.mark.parametrize(
    ("outcomes", "lifted"),
    [
        (SOUND | {"docker": "skipped"}, True),
        (SOUND | {"tensorflow": "failed"}, True),
        (SOUND | {"shared_pod": "failed"}, False),
        (SOUND | {"cuda": "failed"}, False),
        (SOUND | {"cuda": "skipped"}, False),
        (SOUND | {"ordinary_pod": "skipped"}, False),
        ({"driver": "passed"}, False),
    ],
)
def test_only_passed_checks_remove_the_taint(fleet, outcomes, lifted):
    taint(fleet)
    report = Report(checks=[Check(name, "gpu1", status, False, "") for name, status in outcomes.items()])
    admission.admit(fleet, ["gpu1"], report)
    assert fleet.commands == [("taint", "node", "gpu1", f"{names.UNVERIFIED_TAINT}-")] * lifted
    assert (report.checks[-1].name, report.checks[-1].status) == (NEW_NODE, "passed" if lifted else "skipped")


def test_a_node_that_offers_no_card_opens_without_the_cuda_trial(fleet):
    taint(fleet)
    fleet.machine = lambda _: machine(smi=smi_rows(("NVIDIA GB10", "[N/A]")))
    outcomes = SOUND | {"cuda": "skipped"}
    report = Report(checks=[Check(name, "gpu1", status, False, "") for name, status in outcomes.items()])
    admission.admit(fleet, ["gpu1"], report)
    assert report.checks[-1].status == "passed"


def test_apply_verifies_a_tainted_node_though_it_changed_nothing(fleet):
    assert verification.scope_of(fleet, [], catalog.select()).hosts == []
    taint(fleet)
    assert verification.scope_of(fleet, [], catalog.select()).hosts == ["gpu1"]
    assert verification.scope_of(fleet, [], catalog.select(["toolkit"])).hosts == []
