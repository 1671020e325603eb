"""A Docker host without Kubernetes, and the ways of logging in to it, on both engines."""

import json

import pytest

from gpuwright.lab import HostSpec, LabSpec
from tests.lab.site import Site, changed, one_engine_unless_full, run

SPEC = LabSpec(tuple(HostSpec.parse(f"{name}:standalone:1") for name in ("box", "outer", "inner")))


@pytest.fixture
def box(labs, tmp_path):
    site = Site(labs.get(SPEC, fresh=True), tmp_path)
    site.document["all"]["children"]["gpu"]["hosts"] = {"box": {}}
    return site


def provision(site, engine, *arguments, **options):
    """All of it with one engine, after which the other has nothing to do."""
    if engine == "ansible":
        result = site.playbook("site", *arguments, **options)
        site.gpuwright("plan", "--exit-code", *arguments[:2], **options)
    else:
        result = site.gpuwright("apply", "--yes", *arguments[:2], **options)
        assert changed(site.playbook("site", *arguments, **options)) == []
    assert "box: docker passed" in result.stdout
    return result


@one_engine_unless_full
def test_through_two_jump_hosts(box, engine):
    site, lab = box, box.lab
    known_hosts = site.folder / "known_hosts"
    known_hosts.write_text(
        "".join(f"{name} {site.sh(name, 'cat /etc/ssh/ssh_host_ed25519_key.pub')}" for name in site.hosts)
    )
    config = site.folder / "ssh_config"
    config.write_text(f"""
Host outer
  HostName 127.0.0.1
  Port {site.hosts["outer"]["ansible_port"]}
  HostKeyAlias outer
Host inner
  ProxyJump outer
Host box
  ProxyJump inner
Host *
  User {lab.user}
  IdentityFile {site.variables["ansible_ssh_private_key_file"]}
  UserKnownHostsFile {known_hosts}
  StrictHostKeyChecking yes
""")
    # Only the lab's own hosts know the names inner and box, so nothing but the chain can reach them.
    settings = {name: value for name, value in site.variables.items() if name.startswith("gpuwright_")}
    site.document = {
        "gpu": {"hosts": {"box": {}}, "vars": {**settings, "ansible_ssh_common_args": f"-F {config}"}}
    }
    provision(site, engine)
    assert f"Accepted publickey for lab from {lab.address('inner')}" in site.sh(
        "box", "journalctl -o cat -u ssh"
    )
    assert json.loads(site.sh("box", "cat /etc/docker/daemon.json"))["labels"] == ["rack=lab"]


@one_engine_unless_full
def test_with_a_vaulted_sudo_password_and_templated_variables(box, engine):
    site, password = box, box.lab.sudo_password
    (site.folder / "vault-pass").write_text("open sesame\n")
    unlock = ("--vault-password-file", str(site.folder / "vault-pass"))
    (site.folder / "group_vars").mkdir()
    (site.folder / "group_vars/gpu.yml").write_text(f"vault_sudo: '{password}'\n")
    run("ansible-vault", "encrypt", *unlock, str(site.folder / "group_vars/gpu.yml"))
    site.variables |= {"ansible_user": site.lab.password_user, "mirror": "mirror.lab.test"}
    site.set(registry_mirrors=["http://{{ mirror }}"])
    assert "sudo wants a password" in site.gpuwright("plan", *unlock, code=1).stderr

    site.hosts["box"]["ansible_become_password"] = "{{ vault_sudo }}"
    result = provision(site, engine, *unlock, "-vvv")
    assert "http://mirror.lab.test" in site.sh("box", "docker info")
    assert password not in result.text + site.sh("box", "journalctl")


@pytest.mark.full
def test_a_native_pyinfra_inventory_on_pyinfras_own_connector(box):
    site = box
    data = {
        "ssh_hostname": "127.0.0.1",
        "ssh_port": site.hosts["box"]["ansible_port"],
        "ssh_user": site.lab.password_user,
        "ssh_key": site.variables["ansible_ssh_private_key_file"],
        "ssh_known_hosts_file": str(site.lab.inventory.parents[1] / "known_hosts"),
        "ssh_strict_host_key_checking": "yes",
        "_sudo_password": site.lab.sudo_password,
        **{name: value for name, value in site.variables.items() if name.startswith("gpuwright_")},
    }
    (site.folder / "native.py").write_text(f"gpu = [('box', {data!r})]\n")
    assert (
        "box: docker passed"
        in run("pyinfra", str(site.folder / "native.py"), "deploy_scripts/site.py", "-y").text
    )
    assert site.lab.sudo_password not in site.sh("box", "journalctl")
    site.gpuwright("plan", "--exit-code")


@pytest.mark.full
def test_a_restart_that_would_stop_containers_needs_consent(box):
    site = box
    site.sh(
        "box", f"docker run --detach --stop-timeout 1 {site.variables['gpuwright_cuda_image']} sleep 86400"
    )
    site.set(docker_log_options={"max-file": 3})
    assert "stops 1 container(s)" in site.gpuwright("apply", "--yes", code=2).stderr
    assert site.sh("box", "docker ps --quiet") != ""
    site.gpuwright("apply", "--yes", "--allow-disruption")
    assert json.loads(site.sh("box", "cat /etc/docker/daemon.json"))["log-opts"] == {
        "max-size": "20m",
        "max-file": "3",
    }
