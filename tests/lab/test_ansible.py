"""Ansible's habits, on a provisioned cluster."""

import sys

import pytest

from tests.lab.site import ROOT, changed, recap, run


@pytest.fixture
def drifted(provisioned):
    """gpu2 lacks a label and Docker's runtime."""
    provisioned.lab.kubectl("label", "node", "gpu2", "aliyun.accelerator/nvidia_mem-")
    provisioned.write("gpu2", "/etc/docker/daemon.json", "{}\n")
    return provisioned


def pending(site):
    return [change["step"] for change in site.json("plan")["changes"]]


@pytest.mark.full
def test_tags_and_a_limit_to_one_worker(drifted):
    site = drifted
    assert changed(site.playbook("site", "--limit", "gpu1", "--skip-tags", "toolkit")) == []
    result = site.playbook("site", "--limit", "gpu2", "--tags", "labels")
    assert {host: counts["changed"] for host, counts in recap(result).items()} == {"gpu2": 1}
    assert pending(site) == ["runtime"]
    result = site.playbook("site", "--limit", "gpu2")
    assert "gpu2: tensorflow passed" in result.stdout
    assert pending(site) == []


@pytest.mark.full
def test_a_role_alone_in_somebody_elses_playbook(drifted, tmp_path):
    playbook = tmp_path / "theirs.yml"
    playbook.write_text("""
- hosts: gpu
  gather_facts: false
  tasks:
    - ansible.builtin.include_role: {name: runtime}
      vars: {gpuwright_registry_mirrors: ["http://{{ inventory_hostname }}.lab.test"]}
      when: inventory_hostname == "gpu2"
""")
    assert changed(drifted.playbook(playbook, env={"ANSIBLE_ROLES_PATH": str(ROOT / "roles")})) == ["gpu2"]
    assert "http://gpu2.lab.test" in drifted.sh("gpu2", "docker info")
    assert pending(drifted) == ["labels"]
    drifted.gpuwright("rollback", "--yes")
    assert "gpu2.lab.test" not in drifted.sh("gpu2", "docker info; grep -r . /etc/containerd")
    drifted.gpuwright("apply", "--yes", "--only", "runtime,labels")


@pytest.mark.full
def test_the_collection_carries_the_core(drifted, tmp_path):
    run("ansible-galaxy", "collection", "build", "--output-path", str(tmp_path))
    [archive] = tmp_path.glob("gpuwright-platform-*.tar.gz")
    env = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "collections")}
    run("ansible-galaxy", "collection", "install", "--offline", str(archive), env=env, cwd=tmp_path)
    # An environment with Ansible and nothing of ours.
    run(sys.executable, "-m", "venv", str(tmp_path / "env"))
    pip = (
        str(tmp_path / "env/bin/python"),
        "-m",
        "pip",
        "install",
        "--quiet",
        "-c",
        str(ROOT / "requirements.txt"),
    )
    run(*pip, "ansible-core")
    command = (str(tmp_path / "env/bin/ansible-playbook"), "-i", drifted.inventory, "gpuwright.platform.site")

    advice = run(*command, env=env, cwd=tmp_path, code=2).stdout.rpartition("on the controller. Run: ")[2]
    requirements = advice.partition('"')[0].split()[-1]
    assert advice.startswith(f"{tmp_path}/env/bin/python")
    run(*pip, "-r", requirements)
    assert "gpu2" in changed(run(*command, env=env, cwd=tmp_path))
    assert pending(drifted) == []


def test_an_inventory_that_ansible_cannot_read_is_no_success(tmp_path):
    (tmp_path / "hosts.ini").write_bytes(
        "[gpu]\nbox ansible_host=127.0.0.1 ansible_port=1\n".encode("utf-8-sig")
    )
    result = run("ansible-playbook", "-i", str(tmp_path / "hosts.ini"), "playbooks/site.yml", code=2)
    assert "byte order mark" in result.stdout
