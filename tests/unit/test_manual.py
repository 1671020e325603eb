"""What the manual names exists. The lab's tests run the examples that the lab can run."""

import re
import shlex

import pytest
import typer
import yaml

from gpuwright.cli.main import app
from gpuwright.controller.config.inventory import reader
from gpuwright.controller.config.settings import PREFIX, Settings
from tests.manual import PAGES, ROOT, blocks
from tests.unit.controller.config.engines import read_with_ansible

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA ann"
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pages
def test_every_setting_exists(page):
    if page.name != "monitoring.md":  # Its metrics have the same prefix.
        named = set(re.findall(rf"\b{PREFIX}([a-z0-9_]*[a-z0-9])\b(?![*_])", page.read_text()))
        assert named <= Settings.model_fields.keys()


@pages
def test_every_command_and_option_exists(page):
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(
        r"^(?:\$ |    )?gpuwright ([a-z-].*)",
        "".join(re.findall(r"(?ms)^```.*?^```|^    .*?$\n", text)),
        re.M,
    )
    for line in [*lines, *re.findall(r"`gpuwright ([a-z-][^`]*)`", text)]:
        command, words = (
            typer.main.get_command(app),
            shlex.split(re.split(r" (?:--|\||>|&&) ", line)[0], comments=True),
        )
        while words and hasattr(command, "commands") and re.fullmatch(r"[a-z]+", words[0]):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for one in command.params for name in (*one.opts, *one.secondary_opts))}
        given = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert given <= known or command.name in ("kubectl", "ssh"), line


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES[1:]
        for number, text in enumerate(blocks(page.name, language))
        if PREFIX in text
    ]


def write_site(text, folder):
    """Put an example into an inventory, with the files that the manual has beside it."""
    (folder / "keys").mkdir(parents=True)
    (folder / "keys/ann.pub").write_text(KEY)
    (folder / "group_vars").mkdir()
    source, hosts = "hosts.ini", "[control_plane]\ncp1\n[gpu]\ngpu1\n[training]\ngpu1\n[inference]\n"
    if text.startswith("["):
        hosts += text
    elif text.startswith("all:"):
        source, hosts = "hosts.yml", text
    else:
        variables = yaml.safe_load(text)
        given = yaml.safe_dump(variables[0]["roles"][1]) if isinstance(variables, list) else text
        (folder / "group_vars/all.yml").write_text(given)
    (folder / source).write_text(hosts)
    return str(folder / source)


@pytest.mark.parametrize("text", examples("yaml") + examples("ini"))
def test_every_example_of_settings_is_accepted_from_another_folder(text, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    entries = reader.load([write_site(text, tmp_path / "site")]).inventory.entries.values()
    assert any(one.settings.model_fields_set for one in entries)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("text", [one for one in examples("yaml") + examples("ini") if "{{" in one.values[0]])
def test_ansible_too_accepts_the_examples_with_templates_from_another_folder(text, tmp_path):
    result = read_with_ansible(write_site(text, tmp_path / "site"), tmp_path)
    assert result.returncode == 0, result.stdout
