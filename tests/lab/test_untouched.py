"""Before the first apply: looking writes nothing, and bad input stops a run before it starts."""

import json
import socket
import sys

import pytest

from tests.lab.site import changed, run


@pytest.fixture
def site_left_alone(untouched):
    def state():
        files = {
            host: untouched.files(host, "/etc /root /var/lib/dpkg /var/lib/gpuwright")
            for host in untouched.hosts
        }
        objects = untouched.lab.kubectl("get", "all,configmaps,leases,namespaces", "-A", "-o", "name").stdout
        ours = [name for name in objects.split() if "gpuwright" in name]
        return files, ours, [node["metadata"]["labels"] for node in untouched.get("nodes")]

    before = state()
    yield untouched
    assert state() == before


def test_every_kind_of_dry_run_shows_the_diffs(site_left_alone):
    site = site_left_alone
    changes = site.json("plan", "--exit-code", code=3)["changes"]
    steps = (
        "toolkit runtime images labels device_plugin booking extender scheduler whole_cards gateway portal"
    )
    assert " ".join(dict.fromkeys(change["step"] for change in changes)) == steps
    assert any("needs --privileged" in warning for change in changes for warning in change["warnings"])
    disruptions = {
        (one["host"], one["diff"].split()[3]): one["disruption"]
        for one in changes
        if one["step"] == "runtime"
    }
    assert disruptions["gpu1", "/etc/docker/daemon.json"] == "reload"
    assert disruptions["gpu1", "/etc/containerd/config.toml"] == "restart"

    check_mode = site.playbook("site", "--check", "--diff")
    assert changed(check_mode) == ["cp1", "gpu1", "gpu2"]
    planned = {line.strip() for change in changes for line in change["diff"].splitlines()} - {""}
    for shown in (site.gpuwright("plan", "--diff"), site.pyinfra("site", "--dry", "--diff"), check_mode):
        assert planned - set(map(str.strip, shown.text.splitlines())) == set()


def test_a_dry_run_keeps_to_its_limit(site_left_alone):
    text = site_left_alone.pyinfra("runtime", "--dry", "--limit", "gpu2").text
    assert "runtime on gpu2:" in text
    assert "gpu1" not in text


def test_apply_asks_first(site_left_alone):
    assert "Nothing was changed" in site_left_alone.gpuwright("apply", stdin="n\n", code=1).stderr
    assert "Pass --yes" in site_left_alone.gpuwright("apply", code=2).stderr


def test_one_broken_file_stops_the_run_on_every_host(untouched):
    site = untouched
    site.write("gpu2", "/etc/docker/daemon.json", '{\n  "debug": false,\n}\n')
    try:
        before = site.all_files()
        for result in (
            site.gpuwright("apply", "--yes", code=2),
            site.playbook("site", code=2),
            site.pyinfra("site", "-y", code=1),
        ):
            assert "gpu2: /etc/docker/daemon.json line 2, column 17: trailing comma" in result.text
        assert site.all_files() == before
    finally:
        site.sh("gpu2", "rm /etc/docker/daemon.json")


def test_an_unsupported_system_is_refused_by_name(untouched):
    untouched.sh("gpu2", "mv /etc/os-release /etc/os-release.real")
    untouched.write("gpu2", "/etc/os-release", 'ID=arch\nPRETTY_NAME="Arch Linux"\n')
    try:
        assert "gpu2: it runs Arch Linux" in untouched.gpuwright("apply", "--yes", code=2).stderr
    finally:
        untouched.sh("gpu2", "mv /etc/os-release.real /etc/os-release")


def test_a_key_with_another_fingerprint_is_not_trusted(site_left_alone, engine):
    site_left_alone.set(toolkit_key_fingerprint="A" * 40)
    assert f"expects {'A' * 40}" in site_left_alone.apply(engine, "toolkit", fails=True).text


def test_an_unreachable_host_stops_the_run(site_left_alone, engine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site_left_alone.hosts["gpu2"]["ansible_port"] = closed.getsockname()[1]
        assert "gpu2: not reached" in site_left_alone.apply(engine, "toolkit", fails=True).text


def test_a_host_with_another_key_is_not_spoken_to(site_left_alone):
    site = site_left_alone
    site.hosts["gpu2"]["ansible_ssh_extra_args"] = (
        f"-o HostKeyAlias=[127.0.0.1]:{site.hosts['gpu1']['ansible_port']}"
    )
    assert "Host key verification failed" in site.gpuwright("plan", code=1).stderr


def test_hosts_with_cards_and_their_nodes_are_found_under_any_name(site_left_alone):
    site = site_left_alone
    renamed = {"boss": site.hosts["cp1"], "gpu2": site.hosts["gpu1"], "other": site.hosts["gpu2"]}
    children = {"kube-master": {"hosts": {"boss": {}}}}
    site.document["all"] = {"hosts": renamed, "children": children, "vars": site.variables}
    changes = site.json("plan", "--only", "labels")["changes"]
    assert {one["host"]: one["summary"] for one in changes} == {
        "gpu2": "label the Node gpu1",
        "other": "label the Node gpu2",
    }


def test_the_doctor_sees_one_thing_to_do(site_left_alone):
    findings = site_left_alone.json("doctor", code=None)["findings"]
    assert len(findings) == 1
    assert "gpuwright apply" in findings[0]["fix"]


WITH_FENCE = """
from gevent import monkey; monkey.patch_all(dns=False)
from gpuwright.cli.main import main
from gpuwright.controller.steps import catalog
from tests.made_up_step import FENCE
catalog.STEPS.append(FENCE)
main()
"""


def test_a_made_up_step_is_planned_applied_rendered_reported_as_drift_and_removed(untouched):
    site = untouched

    def gpuwright(*arguments):
        result = run(sys.executable, "-c", WITH_FENCE, *arguments, "--json", "-i", site.inventory)
        return json.loads(result.stdout)

    assert [one["summary"] for one in gpuwright("plan")["changes"]][-1] == "roll out the fence"
    gpuwright("apply", "--yes", "--only", "fence")
    [rendered], [live] = gpuwright("render", "--only", "fence")["items"], site.get("networkpolicies")
    assert live["spec"] == rendered["spec"]
    assert gpuwright("plan", "--only", "fence")["changes"] == []

    damage = '--patch={"spec": {"policyTypes": ["Egress"]}}'
    site.lab.kubectl("patch", "networkpolicy", "gpuwright-fence", "--type=merge", damage)
    found = run(sys.executable, "-c", WITH_FENCE, "doctor", "--json", "-i", site.inventory, code=None)
    drift = [one["evidence"] for one in json.loads(found.stdout)["findings"] if one["check"] == "drift"]
    assert any("update the fence" in evidence for evidence in drift)

    gpuwright("remove", "--yes")
    assert site.get("networkpolicies") == site.leftovers() == []
