"""Closed networks: a bundle, with the lab's repository and registry switched off, and a package proxy."""

import json
import re
import shutil
from pathlib import Path

import pytest

from gpuwright.controller.config.settings import Settings
from gpuwright.lab import HostSpec, LabSpec
from gpuwright.lab.state import BARE_REPOSITORY_PORT
from tests.bundle.proxy import Proxy
from tests.lab.site import Site, changed

BOXES = LabSpec(tuple(HostSpec.parse(f"{name}:standalone:1") for name in ("box", "other")))
PROXY = Path(__file__).parents[1] / "bundle/proxy.py"


@pytest.fixture
def fresh(labs, tmp_path):
    """The lab's downloads are on again afterwards."""
    yield lambda spec: Site(labs.get(spec, fresh=True), tmp_path)
    if labs.lab.is_up():
        labs.lab.set_downloads(True)
    for name in ("bundle", "cache"):  # Several GB, which pytest would keep.
        shutil.rmtree(tmp_path / name, ignore_errors=True)


def collect(site):
    """As across an air gap: the needs are saved inside, and collected outside without the hosts."""
    needs, folder = site.folder / "needs.json", site.folder / "bundle"
    site.gpuwright("bundle", "--save-needs", str(needs))
    repository, registry = site.lab.download_addresses
    outside = Site(site.lab, site.folder)
    outside.variables.update(site.variables)
    # The hosts' sources have the lab's own names, which only this proxy makes sense of.
    with Proxy(repository, by_port={BARE_REPOSITORY_PORT: site.lab.bare_repository_address}) as proxy:
        mirrors = dict.fromkeys(
            (*site.variables["gpuwright_image_mirrors"], site.lab.registry, "registry.k8s.io"), registry
        )
        outside.set(package_proxy=proxy.url, image_mirrors=mirrors)
        items = outside.json("bundle", str(folder), "--needs", str(needs))["items"]
    site.lab.set_downloads(False)
    site.set(wheelhouse=str(site.folder / "no-wheels"))
    return folder, items


def blob(folder, pick):
    return (
        folder
        / "blobs"
        / pick(json.loads((folder / "manifest.json").read_text()))["digest"].replace(":", "/")
    )


def pulls(site):
    return {one["message"] for one in site.get("events", "-A", "--field-selector=reason=Pulling")}


@pytest.mark.full
def test_a_docker_host_is_set_up_from_a_bundle_alone(fresh):
    site = fresh(BOXES)
    folder, items = collect(site)
    assert [one["kind"] for one in items] == ["package"] * 5 + ["image"]
    before, box = site.files("box"), ("--limit", "box")

    layer = blob(folder, lambda manifest: manifest["images"][0]["files"][-1])
    layer.rename(folder / "aside")
    refused = site.gpuwright("apply", "--yes", "--bundle", str(folder), *box, code=2).text
    assert f"{site.variables['gpuwright_cuda_image']} for " in refused
    assert f"{layer} is missing" in refused
    assert site.files("box") == before
    assert not site.sh("box", "ls -d /var/lib/gpuwright", check=False)
    (folder / "aside").rename(layer)

    assert "box: docker passed" in site.gpuwright("apply", "--yes", "--bundle", str(folder), *box).stdout
    assert "nvidia" not in site.sh("box", "ls /etc/apt/sources.list.d /var/lib/apt/lists")


@pytest.mark.full
def test_ansible_takes_the_bundle_from_its_setting_and_remove_takes_it_all_out(fresh):
    site = fresh(BOXES)
    before, (folder, _) = site.files("box"), collect(site)
    assert "cannot download" in site.gpuwright("apply", "--yes", code=1).text
    site.set(bundle=str(folder))
    assert "box: docker passed" in site.playbook("site").stdout
    site.gpuwright("plan", "--exit-code")
    site.gpuwright("remove", "--yes")
    assert site.sh("box", "docker images --quiet") == ""
    assert site.files("box") == before


@pytest.mark.full
def test_a_host_without_a_driver_gets_that_from_the_bundle_too(fresh):
    site = fresh(LabSpec(BOXES.hosts[:1], bare=True))
    folder, items = collect(site)
    assert [one for one in items if one["name"].startswith("nvidia-kernel-dkms_")]
    checks = site.json("apply", "--yes", "--bundle", str(folder))["checks"]
    assert {one["name"] for one in checks if one["status"] == "passed"} == {"driver", "runtime", "docker"}
    assert "nvidia" not in site.sh("box", "ls /etc/apt/sources.list.d")


@pytest.mark.full
def test_packages_come_through_a_proxy_and_no_login_shows(fresh):
    """The repository's name leads nowhere, but for a proxy on each host's loopback."""
    site = fresh(BOXES)
    real = site.variables["gpuwright_toolkit_repository"].removeprefix("http://")
    site.set(
        toolkit_repository="http://ada:hunter2@mirror.invalid",
        package_proxy="http://pat:s3%40cret@127.0.0.1:3128",
    )
    for host in site.hosts:
        site.write(host, "/opt/proxy.py", PROXY.read_text())
        site.sh(host, f"systemd-run python3 /opt/proxy.py 3128 {real}")
        # Every command line with which apt's helper or apt-get is started is noted.
        for program in ("/usr/lib/apt/apt-helper", "/usr/bin/apt-get"):
            site.sh(host, f"mv {program} {program}.real")
            site.write(host, program, f'#!/bin/sh\necho "$@" >>/tmp/argv\nexec {program}.real "$@"\n')
            site.sh(host, f"chmod 755 {program}")
    results = [site.gpuwright("apply", "--yes", "--only", "toolkit", "--limit", "box")]
    results.append(site.playbook("toolkit", "--diff", "-vvv"))
    assert changed(results[-1]) == ["other"]
    for host in site.hosts:
        assert site.sh(host, "dpkg-query -W nvidia-container-toolkit")
        logs = site.sh(host, "cat /tmp/argv /var/log/apt/*.log; journalctl --no-pager")
        assert re.search(r"download-file .*http://mirror\.invalid/gpgkey", logs)
        for text in (logs, *(result.text for result in results)):
            assert not [line for line in text.splitlines() if "hunter2" in line or "cret@" in line]


@pytest.mark.full
def test_an_untouched_cluster_passes_verify_from_a_bundle_alone(fresh):
    site = fresh(LabSpec())
    site.set("gpu2", mode="exclusive")
    folder, items = collect(site)
    kinds = ("cuda", "tensorflow", "gateway", "kernel", "nvidia_plugin")
    given = Settings.from_variables("all", site.variables)
    assert {getattr(given, f"{kind}_image") for kind in kinds} < {one["name"] for one in items}

    before, cache = pulls(site), {"XDG_CACHE_HOME": str(site.folder / "cache")}
    result = site.json("apply", "--yes", "--bundle", str(folder), env=cache)
    passed = {check["name"] for check in result["checks"] if check["status"] == "passed"}
    assert passed >= {"docker", "shared_pod", "gpu_pod", "tensorflow", "gateway"}
    site.gpuwright("plan", "--exit-code", "--bundle", str(folder))
    assert pulls(site) == before
    listing = site.sh("gpu1", "ctr --namespace k8s.io images ls").splitlines()
    [row] = [row for row in listing if row.startswith(given.tensorflow_image)]
    assert "pinned=pinned" in row


@pytest.mark.full
def test_bare_hosts_become_a_verified_cluster_from_a_bundle_alone(fresh):
    site = fresh(LabSpec(tuple(map(HostSpec.parse, ("cp1:control-plane", "gpu1:worker:1"))), bare=True))
    site.set(gateway=False)
    before, (folder, items) = site.all_files(), collect(site)
    assert {"registry.k8s.io/kube-apiserver:v1.34.3", site.variables["gpuwright_pod_network"]} < {
        one["name"] for one in items
    }
    Path(site.variables["gpuwright_pod_network"]).unlink()
    apply = ("apply", "--yes", "--bundle", str(folder))

    # The driver's stage comes first, and must not start while a later one lacks something.
    network = blob(folder, lambda manifest: manifest["pod_network"]["file"])
    network.rename(folder / "aside")
    assert f"{network} is missing" in site.gpuwright(*apply, code=2).text
    assert site.all_files() == before
    (folder / "aside").rename(network)

    checks = site.json(*apply, env={"XDG_CACHE_HOME": str(site.folder / "cache")})["checks"]
    passed = {check["name"] for check in checks if check["status"] == "passed"}
    assert passed >= {"driver", "shared_pod", "tensorflow", "new_node"}
    site.lab.kubectl("rollout", "status", "--namespace=kube-system", "deployment/coredns", "--timeout=60s")
    assert pulls(site) == set()
    assert "kubernetes" not in site.sh("cp1", "ls /etc/apt/sources.list.d")
    site.gpuwright("plan", "--exit-code", "--bundle", str(folder))
