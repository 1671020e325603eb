"""SSH, sudo and their secrets. `ssh -G` only prints its options, so no connection is made."""

import textwrap

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from gpuwright.shared.errors import InputError

SECRET = "hunter2"
HOSTS = "[gpu]\ng1\n"


def vault(text):
    return VaultLib([("default", VaultSecret(b"open sesame"))]).encrypt(text).decode()


INLINE = f"!vault |\n{textwrap.indent(vault(SECRET), '  ')}"
VAULTED = {
    "file": vault(f"ansible_become_password: {SECRET}\n"),
    "string": f"ansible_become_password: {INLINE}",
    "by template": f"ansible_become_password: '{{{{ v }}}}'\nv: {INLINE}",
}


def with_variables(text):
    return {"hosts.ini": HOSTS, "group_vars/gpu.yml": text}


def test_address_port_user_and_key(load):
    line = (
        "g1 ansible_host=127.0.0.2 ansible_port=2222 ansible_user=ops ansible_ssh_private_key_file='/a key'"
    )
    login = load(f"[gpu]\n{line} ansible_ssh_common_args='-F none'\n").logins["g1"]
    assert login.resolved("g1") == {"address": "127.0.0.2", "port": 2222, "user": "ops"}
    assert '-oIdentityFile="/a key"' in login.ssh


def test_ssh_config_fills_in_what_the_inventory_leaves_open(load, write):
    config = write({"ssh config": "Host g?\n  HostName 127.0.0.3\n  Port 2200\n  User fromconfig\n"})
    loaded = load(f"[gpu]\ng1\ng2:2201 ansible_user=ops\n[gpu:vars]\nansible_ssh_common_args=-F '{config}'\n")
    assert loaded.logins["g1"].resolved("g1") == {"address": "127.0.0.3", "port": 2200, "user": "fromconfig"}
    assert loaded.logins["g2"].resolved("g2") == {"address": "127.0.0.3", "port": 2201, "user": "ops"}


def test_jump_hosts_are_passed_to_ssh(load):
    login = load(with_variables("ansible_ssh_common_args: -J b1.invalid,b2.invalid")).logins["g1"]
    assert login.ssh[-2:] == ("-J", "b1.invalid,b2.invalid")


def test_an_option_that_ssh_rejects(load):
    login = load(with_variables("ansible_ssh_common_args: -F none -o Bogus=1")).logins["g1"]
    with pytest.raises(InputError, match=r"g1: ssh rejects its options: .*bogus"):
        login.resolved("g1")


def test_the_controller_itself_without_sudo(load):
    login = load("[gpu]\ng1 ansible_connection=local ansible_become=no\n").logins["g1"]
    assert (login.ssh, login.sudo) == ((), ())


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("ansible_connection: winrm", "the connection is winrm"),
        ("ansible_become_method: su", "the become method is su"),
        ("ansible_become_user: ops", "the become user is ops"),
        ("ansible_become: perhaps", "perhaps"),
        ("ansible_ssh_pkcs11_provider: /lib/p11.so", "pkcs11_provider"),
        (f"ansible_private_key: {SECRET}", "private_key"),
        ("ansible_port: 70000", "70000"),
        ("ansible_port: ssh", "port"),
        ("ansible_host: -oProxyCommand=x", "address"),
        ('ansible_host: 127.0.0.1 # first\nansible_user: a"b', "user"),
        ("ansible_ssh_common_args: -o 'open", "quotation"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(refusal, variable, cause):
    message = refusal(with_variables(variable))
    assert message.startswith("g1: ")
    assert cause in message
    assert SECRET not in message


@pytest.mark.parametrize("form", VAULTED)
def test_the_vault(load, refusal, write, form):
    files = with_variables(VAULTED[form])
    password_file = write({"password": "open sesame\n"})
    assert load(files, vault_password="open sesame").logins["g1"].sudo_password == SECRET
    assert load(files, vault_password_files=[password_file]).logins["g1"].sudo_password == SECRET
    for message in (refusal(files), refusal(files, vault_password="open barley")):
        assert "gpu.yml" in message
        assert "--vault-password-file" in message
        assert "barley" not in message


def test_a_vault_file_saved_on_windows(load):
    files = with_variables(VAULTED["file"].replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(files, vault_password="open sesame").logins["g1"].sudo_password == SECRET


def test_an_encrypted_inventory(load, refusal):
    assert load(vault(HOSTS), vault_password="open sesame").inventory.selected == ("g1",)
    assert "--vault-password-file" in refusal(vault(HOSTS))


def test_a_missing_password_file(refusal, tmp_path):
    assert "absent" in refusal(HOSTS, vault_password_files=[tmp_path / "absent"])


def test_passwords_are_kept_exactly_and_out_of_sight(load):
    loaded = load(with_variables(f"ansible_password: ' {SECRET} '"), become_password=f"{SECRET}!")
    login = loaded.logins["g1"]
    assert (login.password, login.sudo_password) == (f" {SECRET} ", f"{SECRET}!")
    assert SECRET not in repr(loaded)


@pytest.mark.parametrize(
    "files",
    [
        f"[gpu]\ng1 ansible_become_pass='{SECRET}\n",
        f"[gpu]\ng1 ansible_become_pass=my {SECRET}\n",
        f"[gpu]\ng1 ansible_password= {SECRET}\n",
        f"[gpu]\ng1\n[gpu:vars]\nansible_become_pass {SECRET}\n",
        f"[gpu]\ng1\n[gpu:children]\nansible_become_pass={SECRET}\n",
        f"[gpu] ansible_become_pass={SECRET}\n",
        {"hosts.yml": f"gpu:\n  hosts:\n    g1: ansible_become_pass={SECRET}\n"},
        {"hosts.yml": f"gpu:\n  hosts:\n    g1:\n  vars: [{SECRET}]\n"},
        with_variables(f"ansible_become_pass: {SECRET}: x\n"),
        with_variables(f"ansible_become_pass: !{SECRET} x\n"),
        with_variables(f"ansible_become_pass: *{SECRET}\n"),
        with_variables(f"ansible_become_pass {SECRET}\n"),
        with_variables(f"ansible_become_pass: 'a{{{{{SECRET}'\n"),
        with_variables(f"ansible_become_pass: 'a{{%{SECRET}'\n"),
        with_variables(f"ansible_become_pass: '{{{{ {SECRET} }}}}'\n"),
        with_variables(f"ansible_password: [{SECRET}]\n"),
        with_variables(f"gpuwright_toolkit_repository: ftp://me:{SECRET}@mirror.invalid\n"),
    ],
)
def test_no_error_shows_a_password(refusal, capsys, files):
    assert SECRET not in refusal(files) + "".join(capsys.readouterr())
