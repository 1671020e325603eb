"""Errors and warnings for an inventory that has several faults, is too large, or is easy to misread."""

import pytest

from gpuwright.controller.config.inventory import ranges, reader
from tests.unit.controller.config.engines import read_with_ansible

OURS = "[control_plane]\ncp1\n[gpu]\ng[1:5]\n"
# -F keeps the tester's own ~/.ssh/config out.
NO_CONFIG = "[all:vars]\nansible_ssh_extra_args='-F none'\n"
KUBESPRAY = f"[kube_control_plane]\ncp1\n[kube_node]\ng1\n[etcd]\ncp1\n{NO_CONFIG}"
BASTION = "[bastion]\nbastion ansible_host=192.0.2.5 ansible_user=jump ansible_port=2222\n"
KUBEASZ = "[kube_master]\nm1\n[kube_node]\nn1\n[harbor]\n[ex_lb]\nlb1\n[chrony]\n"
UNQUOTED = """gpuwright_pool_machine_id: 007
gpuwright_workspaces:
  ann:
    kind: jupyter
    cpu: 0.50
    env: {VERSION: 1.10, ID: 007, FLAG: yes, PORT: 8080, DEBUG: true, RATE: 0.5, OLD: "1.10"}
"""


@pytest.fixture
def warnings(load, monkeypatch):
    def of(files):
        said = []
        monkeypatch.setattr(type(reader.Display()), "warning", lambda _, text: said.append(text))
        load(files)
        return [line for line in dict.fromkeys(said) if "group and host with same name" not in line]

    return of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (KUBESPRAY + BASTION, ["reaches cp1, g1 directly. To use the bastion, set ansible_ssh_common_args"]),
        (f"[all]\nbastion ansible_host=2001:db8::5\n{KUBESPRAY}", ["ProxyJump=[2001:db8::5]."]),
        (KUBEASZ, ["gpuwright_second_scheduler=true"]),
        (KUBEASZ.replace("_", "-"), ["gpuwright_second_scheduler=true"]),
        ("[masters]\nm1\n[workers]\nw1\n", ["list masters under [control_plane:children]"]),
        ("[k8s-master]\nm1\n[k8s-worker]\nw1\n[lb]\nlb1\n", ["list k8s-master", "also logs in to lb1,"]),
        ("[kube-master]\nm1\n[kube-node]\nn1\n[gpu-nodes]\ng1\n", ["leaves out g1. To include them, list"]),
    ],
)
def test_another_installers_inventory_gets_advice(warnings, text, expected):
    said = warnings(text)
    assert len(said) == len(expected), said
    assert all(part in line for part, line in zip(expected, said, strict=True)), said


@pytest.mark.parametrize(
    "text",
    [
        OURS,
        KUBESPRAY,
        "[servers]\nbox\n",
        "[kube-master]\nm1\n[kube-node]\ng1\n[slurm-master]\nl1\n[slurm-node]\ng2\n[nfs-server]\nl1\n",
        f"{KUBESPRAY}ansible_ssh_common_args='-o ProxyJump=jump@192.0.2.5'\n{BASTION}",
        f"{KUBESPRAY}ansible_ssh_common_args='-o ProxyJump=none'\n{BASTION}",
        KUBESPRAY.replace("-F none", "-F none -J 192.0.2.5") + BASTION,
        f"{KUBEASZ}[all:vars]\ngpuwright_kubeconfig=/k\ngpuwright_kube_context=c\n",
        "[masters]\nm1\n[workers]\nw1\n[lb]\nl1\n[control_plane:children]\nmasters\n[kube_node:children]\nworkers\n",
    ],
)
def test_an_inventory_that_is_understood_or_follows_the_advice_gets_none(warnings, text):
    assert warnings(text) == []


def test_values_that_lose_their_text_are_named_but_not_shown(warnings, tmp_path):
    said = warnings({"hosts.ini": OURS, "group_vars/all.yml": UNQUOTED})
    assert [line.removeprefix(f"{tmp_path}/group_vars/all.yml ").partition(",")[0] for line in said] == [
        "line 1: gpuwright_pool_machine_id is read as a number",
        "line 6: gpuwright_workspaces.ann.env.VERSION is read as a number",
        "line 6: gpuwright_workspaces.ann.env.ID is read as a number",
        "line 6: gpuwright_workspaces.ann.env.FLAG is read as a boolean",
    ]


def test_ini_values_that_need_quotes_are_named(warnings):
    (said,) = warnings(f'{OURS}[all:vars]\ngpuwright_docker_log_options={{"tag": 1.10, "max-file": 3}}\n')
    assert "line 6: gpuwright_docker_log_options.tag is read as a number" in said


@pytest.mark.parametrize(
    ("read", "unread", "remedy"),
    [
        ("group_vars/all/all.yml", "group_vars/all.yml", "Move it to all/gpuwright.yml."),
        ("group_vars/all.yml", "group_vars/gpu.YML", "named gpu.yml."),
        ("group_vars/all.yml", "group_vars/all.yaml", "named all.yml."),
        ("group_vars/all.yml", "host_vars/g1.yml.txt", "named g1.yml."),
    ],
)
def test_settings_in_a_file_that_ansible_ignores(warnings, load, read, unread, remedy):
    files = {"hosts.ini": OURS, read: "gpuwright_batch_size: 3", unread: "gpuwright_simulated: true"}
    assert not load(files).inventory.targets["g1"].settings.simulated
    (said,) = warnings(files | {"group_vars/all.yml.bak": "gpuwright_batch_size: 2"})
    assert unread in said
    assert said.endswith(remedy)


def test_the_playbooks_give_the_same_warnings(write, tmp_path):
    inventory = write({"hosts.ini": KUBESPRAY + BASTION, "group_vars/all.yml": UNQUOTED})
    write({"host_vars/g1.YML": "gpuwright_simulated: true"})
    result = read_with_ansible(inventory, tmp_path)
    assert "g1.YML, so its settings have no effect" in result.stdout
    assert result.returncode == 0, result.stdout
    assert "ProxyJump=jump@192.0.2.5:2222" in result.stdout
    assert result.stdout.count("Put the value in quotes") == 4


BAD = {
    "hosts.ini": OURS,
    "group_vars/gpu.yml": "gpuwright_helth_timeout: 9\ngpuwright_extender_port: 80\n",
    "host_vars/cp1.yml": "gpuwright_workspaces: \n  ann: {kind: jupyter, cpu: x}\n"
    "  bob: {kind: jupyter, gpus: -1}\n",
}
FAULTS = ["gpuwright_workspaces.ann.cpu", "bob.gpus", "gpuwright_helth_timeout", "gpuwright_extender_port"]


def test_every_bad_setting_is_reported_in_one_run(refusal, tmp_path):
    files = BAD | {"host_vars/g2.yml": "gpuwright_node_name: '{{ absent }}'\nansible_port: 0\n"}
    lines = refusal(files).splitlines()
    expected = ["g2: gpuwright_node_name", "g2: its connection", *FAULTS]
    assert len(lines) == len(expected), lines
    assert all(part in line for part, line in zip(expected, lines, strict=True)), lines
    assert lines[-1].endswith(
        f"The same for g2, g3, g4 and 1 more. See {tmp_path}/group_vars/gpu.yml line 2."
    )


def test_the_playbooks_report_them_in_one_run_too(write, tmp_path):
    result = read_with_ansible(write(BAD), tmp_path)
    assert result.returncode != 0
    assert [fault for fault in FAULTS if fault not in result.stdout] == []


def test_a_file_that_a_lookup_misses_gets_a_hint(refusal):
    variables = "gpuwright_node_name: \"{{ lookup('file', 'keys/absent') }}\""
    assert "inventory_dir ~" in refusal({"hosts.ini": OURS, "group_vars/all.yml": variables})


@pytest.mark.parametrize(
    "files",
    [
        "[gpu]\ngpu[1:99999999]\n",
        "[gpu]\nr[1:999]n[1:999]\n",
        "[gpu]\ng[a:z][a:z][a:z][a:z]\n",
        {"hosts.yml": "gpu:\n  hosts:\n    gpu[1:99999999]:\n"},
    ],
)
def test_a_range_past_the_limit_is_refused_before_it_is_expanded(refusal, files):
    assert "more than 50,000 hosts" in refusal(files)


def test_ranges_add_up_but_a_host_counts_once(load, refusal, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_HOSTS", 10)
    assert len(load("[gpu]\ng[1:9]\n[rack]\ng[1:9]\n").inventory.targets) == 9
    assert "with h[1:9], its ranges" in refusal("[gpu]\ng[1:9]\nh[1:9]\n")


def test_too_many_hosts_to_work_on(refusal, monkeypatch):
    monkeypatch.setattr(reader, "MAX_TARGETS", 5)
    assert "at most 5" in refusal(OURS)


def test_a_device_is_not_read(refusal):
    with pytest.raises(reader.InputError, match="/dev/zero is a device"):
        reader.load(["/dev/zero"])
    assert "/dev/zero is a device" in refusal(OURS, vault_password_files=["/dev/zero"])


K3S_ANSIBLE = """k3s_cluster:
  children:
    server: {hosts: {s1: }}
    agent: {hosts: {a1: }}
  vars:
    token: !vault |
      $ANSIBLE_VAULT;1.1;AES256
      00
    api_endpoint: "{{ hostvars[groups['server'][0]]['ansible_host'] | default(groups['server'][0]) }}"
balancers: {hosts: {lb1: }}
"""
RKE2_ANSIBLE = """rke2_cluster:
  children:
    rke2_servers: {hosts: {s1: }}
    rke2_agents: {hosts: {a1: }}
balancers: {hosts: {lb1: }}
"""


@pytest.mark.parametrize("text", [K3S_ANSIBLE, RKE2_ANSIBLE])
def test_the_inventories_of_k3s_ansible_and_rke2_ansible_work_as_they_are(load, warnings, text):
    assert warnings({"hosts.yml": text}) == []
    targets = load({"hosts.yml": text}).inventory.targets
    assert {name: (one.control_plane, one.gpu) for name, one in targets.items()} == {
        "s1": (True, None),
        "a1": (False, None),
    }


def test_a_group_named_server_is_no_control_plane_outside_k3s_cluster(load):
    assert load("[server]\ns1\n").inventory.control_planes == []
