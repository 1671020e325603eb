"""Files as people save and type them, and files that cannot be read."""

import codecs

import pytest

from gpuwright.controller.config.inventory import reader

INI = "[gpu]\ng1 ansible_port=2222\n[gpu:vars]\ngpuwright_gateway=false\n"
YAML = "gpu:\n  hosts:\n    g1:\n      ansible_port: 2222\n  vars:\n    gpuwright_gateway: false\n"
VARIABLES = "ansible_port: 2222\ngpuwright_gateway: false\n"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "stray spaces": lambda text: text.replace("\n", "  \n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "quoted number": lambda text: text.replace("2222", '"2222"').encode(),
    "no": lambda text: text.replace("false", "no").encode(),
    "quoted False": lambda text: text.replace("false", '"False"').encode(),
}
PLACES = [("hosts.ini", INI), ("hosts.yml", YAML), ("group_vars/gpu.yml", VARIABLES)]


def placed(name, content):
    return {"hosts.ini": "[gpu]\ng1\n", name: content} if "/" in name else {name: content}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("name", "text"), PLACES, ids=[name for name, _ in PLACES])
def test_every_form_reads_the_same(load, name, text, form):
    loaded = load(placed(name, SAVED[form](text)))
    assert loaded.inventory.targets["g1"].gpu is True
    assert loaded.inventory.settings.gateway is False
    assert "-oPort=2222" in loaded.logins["g1"].ssh


@pytest.mark.parametrize("word", ["yes", "True", "true", "on", "1", "'yes'", " YES "])
def test_ways_to_say_yes(load, word):
    assert load(f"[gpu]\ng1\n[gpu:vars]\ngpuwright_simulated={word}\n").inventory.settings.simulated is True


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("hosts.ini", "[gpu]\ng1\n[gpu\n", 3),
        ("hosts.ini", "[gpu]\ng1 ansible_port\n", 2),
        ("hosts.ini", "[gpu]\ng1\n[absent:vars]\na=1\n", 3),
        ("hosts.ini", "[gpu]\ng1 a='open\n", 2),
        ("hosts.ini", "[gpu]\ng[3:1:x]\n", 2),
        ("hosts", "[gpu]\ng1\n[gpu:hosts2]\n", 3),
        ("hosts.yml", "gpu:\n  hosts:\n\tg1:\n", 3),
        ("hosts.yml", "gpu:\n  hosts:\n    g1: a: b\n", 3),
        ("hosts", "gpu:\n  hosts:\n    g1: a: b\n", 3),
        ("group_vars/gpu.yml", "a: 1\nb: c: d\n", 2),
    ],
)
def test_a_broken_file_is_named_with_its_line(refusal, name, content, line):
    assert f"{name} line {line}" in refusal(placed(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hosts.yml", "gpu:\n  host:\n    g1:\ncontrol_plane:\n  hosts:\n    cp1:\n"),
        ("hosts.yml", "gpu:\n  hosts:\n    - g1\n"),
        ("hosts.yml", "- g1\n"),
        ("hosts.ini", b"\xff\xfe[\0g"),
        ("hosts.ini", INI.encode("utf-16-le")),
        ("hosts.ini", "[gpu]\ng1 ansible_user=rené\n".encode("latin-1")),
        ("group_vars/gpu.yml", b"\xff\xfea\0:"),
        ("group_vars/gpu.yml", "- a\n"),
        ("group_vars/gpu.yml", "gpuwright_gateway=false\n"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(refusal, name, content):
    assert name in refusal(placed(name, content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("hosts.ini", f"{INI}ansible_user=ops  # checked\n", "ansible_user has a comment in its value"),
        ("hosts.ini", f"{INI}Ansible_User=ops\n", "Write it as ansible_user"),
        ("hosts.ini", f"{INI}GPUWRIGHT_SIMULATED=yes\n", "Write it as gpuwright_simulated"),
        ("hosts.YML", YAML, "lower-case extension"),
        ("hosts.yml", YAML.replace(": 2222", ":\xa02222"), "hosts.yml line 4: a no-break space"),
    ],
)
def test_a_typo_that_is_hard_to_see_is_named(refusal, name, content, cause):
    assert cause in refusal({name: content})


def test_a_comment_may_be_in_any_encoding(load):
    assert load(f"# café\n{INI}".encode("latin-1")).inventory.selected == ("g1",)


def test_a_broken_file_in_a_folder_is_not_skipped(write, tmp_path):
    write({"a.ini": INI, "b.yml": "gpu: a: b\n"})
    with pytest.raises(reader.InputError, match=r"b\.yml line 1"):
        reader.load([str(tmp_path)])


def test_a_huge_file_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 10)
    assert "hosts.ini is larger than" in refusal(INI)


def bomb(indent):
    rows = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))]
    return "".join(f"{indent}{row}\n" for row in [*rows, "gpuwright_registry_mirrors: *a11"])


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("group_vars/gpu.yml", bomb(""), "aliases"),
        ("hosts.yml", f"gpu:\n  hosts:\n    g1:\n{bomb(' ' * 6)}", "aliases"),
        ("group_vars/gpu.yml", "gpuwright_registry_mirrors: &a [*a]", "aliases"),
        ("group_vars/gpu.yml", f"a: {'[' * 100}{']' * 100}", "nested over 64 deep"),
        ("hosts.json", f"{'[' * 2000}{']' * 2000}", "nest"),
    ],
    ids=["bomb in variables", "bomb in the inventory", "cycle", "deep YAML", "deep JSON"],
)
def test_a_file_that_would_exhaust_the_controller(refusal, name, content, cause):
    message = refusal(placed(name, content))
    assert f"{name} line" in message
    assert cause in message


def test_ordinary_aliases_work(load):
    text = "gpu:\n  hosts:\n    g1: &same {gpuwright_health_timeout: 9}\n    g2: {<<: *same}\n"
    assert load({"hosts.yml": text}).inventory.targets["g2"].settings.health_timeout == 9


def test_a_setting_that_holds_a_file_keeps_that_files_comments(load):
    variables = "gpuwright_containerd_config: |\n  version = 2\n  # Ours.\n"
    loaded = load({"hosts.ini": INI, "group_vars/all.yml": variables})
    assert loaded.inventory.settings.containerd_config == "version = 2\n# Ours.\n"
