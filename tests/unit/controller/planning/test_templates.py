import pytest

from gpuwright.controller.planning import templates
from gpuwright.controller.planning.survey import DEVICE_NODES_UNIT
from gpuwright.controller.steps.runtime import device_nodes
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared.errors import InputError
from tests.manual import ROOT
from tests.unit.builders import machine, written

UNIT = "nvidia-devices.service.j2"


def host(folder):
    return machine(pci_cards=1, settings={"templates": str(folder)})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_template_can_add_to_the_built_in_one(tmp_path, encoding, newline):
    own = f'{{% include "builtin/{UNIT}" %}}\nEnvironment=HOST={{{{ host }}}} OS={{{{ os.ID }}}}\n'
    (tmp_path / UNIT).write_text(own, encoding, newline=newline)
    (tmp_path / "README.md").touch()
    plain = written(device_nodes.plan(machine(pci_cards=1)))[DEVICE_NODES_UNIT]
    assert plain.endswith(b"--control-devices\n")
    ours = written(device_nodes.plan(host(tmp_path)))[DEVICE_NODES_UNIT]
    assert ours == plain + f"Environment=HOST=gpu1 OS={machine().survey.os['ID']}\n".encode()


def test_a_package_source_gets_its_variables(tmp_path):
    (tmp_path / "apt-source.list.j2").write_text("deb [arch=amd64 signed-by={{ keyring }}] {{ url }} /\n")
    plain = written(toolkit.plan(machine()))[toolkit.SOURCE]
    assert written(toolkit.plan(host(tmp_path)))[toolkit.SOURCE] == plain.replace(b"[", b"[arch=amd64 ")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (UNIT, "\n{{ hots }}", f"{UNIT} line 2: 'hots' is undefined"),
        (UNIT, "\n\n{% if %}", f"{UNIT} line 3: Expected an expression"),
        (UNIT, "{{ 1 / 0 }}", f"{UNIT} line 1: division by zero"),
        (UNIT, '{% include "other" %}', "there is no template other"),
        (UNIT, "x" * 70_000, "larger than 64 KiB"),
        ("nvidia-device.service.j2", "", f"replaces no template. The names are: .*{UNIT}"),
        ("nvidia-devices.service", "", "replaces no template"),
    ],
    ids=["variable", "syntax", "expression", "include", "size", "name", "suffix"],
)
def test_a_bad_template_is_named(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=said):
        templates.render(host(tmp_path), UNIT)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gpuwright_templates: cannot read the folder .*none: No such"):
        templates.render(host(tmp_path / "none"), UNIT)


def test_the_manual_lists_every_template():
    page = (ROOT / "docs/extending.md").read_text()
    assert [name for name in templates.names() if f"`{name}`" not in page] == []
