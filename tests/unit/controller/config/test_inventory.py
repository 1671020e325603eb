"""Hosts, roles, variables and --limit."""

import re

import pytest

from gpuwright.controller.config.inventory import reader
from gpuwright.shared.errors import InputError

INI = "[control_plane]\ncp1\n[gpu]\ngpu[01:03]\n[storage]\nnas\n"
YAML = """\
all:
  children:
    control_plane: {hosts: {cp1: }}
    gpu:
      children:
        rack: {hosts: {"gpu[01:03]": }}
    storage: {hosts: {nas: }}
"""
GPUS = ("gpu01", "gpu02", "gpu03")


def roles(loaded):
    return {name: (target.control_plane, target.gpu) for name, target in loaded.inventory.targets.items()}


@pytest.mark.parametrize("files", [{"hosts.ini": INI}, {"hosts": INI}, {"hosts.yml": YAML}, {"hosts": YAML}])
def test_groups_and_ranges(load, files):
    assert roles(load(files)) == {"cp1": (True, False), **dict.fromkeys(GPUS, (False, True))}


@pytest.mark.parametrize(
    ("masters", "nodes"), [("kube_control_plane", "kube_node"), ("kube-master", "kube-node")]
)
def test_kubesprays_groups_leave_the_cards_to_the_survey(load, masters, nodes):
    loaded = load(f"[{masters}]\nm1\n[{nodes}]\nn1\n[etcd]\ne1\n[bastion]\njump\n")
    assert roles(loaded) == {"m1": (True, None), "n1": (False, None)}


def test_without_a_gpu_group_every_host_but_the_bastion_may_have_cards(load):
    assert roles(load("one\n[bastion]\njump\n")) == {"one": (False, None)}


def test_an_empty_gpu_group_means_no_gpu_host(load):
    assert roles(load("other\n[control_plane]\ncp1\n[gpu]\n")) == {"cp1": (True, False)}


@pytest.mark.parametrize("text", ["", "[gpu]\n[web]\nw1\n"])
def test_no_host_with_a_role(refusal, text):
    assert "no host" in refusal(text)


def test_where_the_inventory_comes_from(write, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="pass -i PATH"):
        reader.load()
    with pytest.raises(InputError, match="absent does not exist"):
        reader.load([str(tmp_path / "absent")])
    monkeypatch.setenv(reader.ENVIRONMENT_VARIABLE, write({"hosts.ini": INI}))
    assert reader.load().inventory.selected == ("cp1", *GPUS)


def test_the_nearest_variable_wins(load):
    files = {
        "hosts.ini": INI,
        "group_vars/all.yml": "gpuwright_health_timeout: 10",
        "group_vars/gpu/main.yml": "gpuwright_health_timeout: 20",
        "host_vars/gpu03": "gpuwright_health_timeout: 30",
    }
    assert [one.settings.health_timeout for one in load(files).inventory.targets.values()] == [10, 20, 20, 30]


def test_templates_are_resolved_and_others_variables_are_left_alone(load):
    variables = """\
site: lab
unrelated: "{{ undefined_here }}"
gpuwright_node_name: "{{ inventory_hostname }}.{{ site }}.invalid"
gpuwright_health_timeout: "{{ 6 * 7 }}"
"""
    settings = load({"hosts.ini": INI, "group_vars/gpu.yml": variables}).inventory.targets["gpu02"].settings
    assert (settings.node_name, settings.health_timeout) == ("gpu02.lab.invalid", 42)


@pytest.mark.parametrize("template", ["{{ absent }}", "{{ unclosed", "{{ gpuwright_node_name }}"])
def test_a_broken_template_names_host_variable_and_file(refusal, template):
    message = refusal({"hosts.ini": INI, "group_vars/gpu.yml": f'\ngpuwright_node_name: "{template}"'})
    assert message.startswith("gpu01: gpuwright_node_name: ")
    assert "gpu.yml line 2" in message


def test_an_unknown_setting_gets_a_suggestion(refusal, tmp_path):
    assert refusal("[gpu]\ng1 gpuwright_toolkit_verison=1.18.0\n") == (
        "g1: gpuwright_toolkit_verison is not a setting. Did you mean gpuwright_toolkit_version? "
        f"See {tmp_path}/hosts.ini line 2."
    )


@pytest.mark.parametrize(
    ("written", "places"),
    [
        ("# slow disks\n\ngpuwright_health_timeout: soon", ["group_vars/gpu.yml line 3"]),
        ("when: soon\ngpuwright_health_timeout: '{{ when }}'", ["group_vars/gpu.yml line 2"]),
        ("gpuwright_image_mirrors:\n  docker.io: '://'", ["group_vars/gpu.yml line 2"]),
        ("gpuwright_namespace: ai", ["group_vars/all.yml line 2", "group_vars/gpu.yml line 1"]),
        # Ansible records no line for a boolean, and the line of the overridden value would mislead.
        ("gpuwright_namespace: true", []),
    ],
)
def test_a_bad_setting_is_traced_to_the_line_that_counts(refusal, tmp_path, written, places):
    general = "gpuwright_health_timeout: 10\ngpuwright_namespace: ml"
    message = refusal({"hosts.ini": INI, "group_vars/all.yml": general, "group_vars/gpu.yml": written})
    assert re.findall(rf"{re.escape(str(tmp_path))}/(\S+ line \d+)", message) == places


def test_a_second_reading_in_one_process_finds_the_files_added_since(load):
    files = {"hosts.ini": "[gpu]\ng1\n"}
    assert load(files).inventory.settings.namespace == "gpuwright"
    for path, value in (("group_vars/all.yml", "ml"), ("group_vars/gpu.yml", "ai")):
        files[path] = f"gpuwright_namespace: {value}"
        assert load(files).inventory.settings.namespace == value


def test_a_cluster_wide_setting_may_stand_in_any_group(load):
    assert (
        load(f"{INI}[gpu:vars]\ngpuwright_namespace=ml\n").inventory.targets["cp1"].settings.namespace == "ml"
    )


@pytest.mark.parametrize("other", ["ai", "gpuwright"])
def test_a_cluster_wide_setting_has_one_value_even_if_one_host_sets_the_default(refusal, other):
    message = refusal(f"[gpu]\ng1 gpuwright_namespace=ml\ng2 gpuwright_namespace={other}\n")
    assert "gpuwright_namespace applies to the whole cluster, but differs between g1 and g2" in message


@pytest.mark.parametrize(
    ("limit", "selected"),
    [
        ("gpu02", ("gpu02",)),
        ("gpu", GPUS),
        ("gpu01,cp1", ("cp1", "gpu01")),
        ("gpu01, cp1", ("cp1", "gpu01")),
        ("gpu:!gpu02", ("gpu01", "gpu03")),
        ("all:&control_plane", ("cp1",)),
        ("gpu0*", GPUS),
        ("gpu[0]", ("gpu01",)),
        ("~gpu0[23]", ("gpu02", "gpu03")),
    ],
)
def test_limit(load, limit, selected):
    inventory = load(INI, limit).inventory
    assert inventory.selected == selected
    assert len(inventory.targets) == 4


def test_limit_from_a_file(load, write):
    assert load(INI, f"@{write({'retry': 'gpu03'})}").inventory.selected == ("gpu03",)


@pytest.mark.parametrize(
    "limit", ["gpu9", "gpu01,gpu9", "nas", "", " ", ",", "gpu:!gpu", "gpu[7]", "~(", "@absent"]
)
def test_a_limit_that_misses_never_means_every_host(refusal, limit):
    assert refusal(INI, limit).startswith("--limit")


WORKSPACE = (
    "gpuwright_workspaces: {{w: {{kind: jupyter, image: \"{}\"}}}}\nplace: '{{{{ rack | default(1) }}}}'\n"
)


@pytest.mark.parametrize(
    "image",
    [
        "{{ inventory_hostname }}",
        "r{{ place }}",
        "r{{ lookup('vars', 'rack', default=1) }}",
        "r{{ (rack is defined) | int }}",
        "r{{ hostvars[inventory_hostname].rack | default(1) }}",
        "r{{ query('varnames', '^rack') | length }}",
    ],
)
def test_a_cluster_wide_template_that_varies_by_host_is_noticed(refusal, image):
    files = {"hosts": "[gpu]\na\nb\nc rack=2\n", "group_vars/all.yml": WORKSPACE.format(image)}
    assert "gpuwright_workspaces applies to the whole cluster, but differs" in refusal(files)


def test_what_does_not_vary_by_host_is_evaluated_once(load):
    variables = WORKSPACE.format("r{{ place }}") + "gpuwright_pool_machine_id: '{{ inventory_hostname }}'\n"
    loaded = load({"hosts": "[gpu]\na\nb\n", "group_vars/all.yml": variables})
    assert loaded.variables["a"]["gpuwright_workspaces"] is loaded.variables["b"]["gpuwright_workspaces"]
    one, other = (target.settings for target in loaded.inventory.targets.values())
    assert (one.workspaces["w"].image, one.pool_machine_id, other.pool_machine_id) == ("r1", "a", "b")
