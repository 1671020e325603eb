"""apt's locks, dnf's proxy, and hosts whose own Python is too old for Ansible's package modules."""

import base64
import fcntl
import http.server
import os
import threading
import types

import pytest
from ansible.module_utils import basic

from gpuwright.controller.clients.remote import Remote
from gpuwright.controller.engines.ansible.shell import AnsibleShell
from gpuwright.host import apt, dnf
from gpuwright.host.system import Failure
from tests.packages import private_apt


@pytest.fixture
def locked_lists(tmp_path, monkeypatch):
    """The real apt on a state of its own, with one local source. This process holds the lists' lock."""
    folder = tmp_path / "apt"
    monkeypatch.setenv("APT_CONFIG", private_apt.configure(folder, "none")["APT_CONFIG"])
    (folder / "sources.list.d/debian.sources").unlink()
    (folder / "sources.list.d/local.list").write_text(f"deb [trusted=yes] copy:{tmp_path} ./\n")
    (tmp_path / "Packages").write_text("Package: smi\nVersion: 1\nArchitecture: all\nFilename: a\nSize: 1\n")
    with (folder / "lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield lock


def test_a_refresh_waits_for_the_lock_on_the_lists(locked_lists, tmp_path, monkeypatch):
    monkeypatch.setattr(
        apt, "time", types.SimpleNamespace(monotonic=int, sleep=lambda _: locked_lists.close())
    )
    apt.refresh({"source": str(tmp_path / "apt/sources.list.d/local.list"), "packages": {"smi": "1"}})
    assert locked_lists.closed


def test_offers_wait_for_that_lock_and_do_not_read_empty_lists(locked_lists, monkeypatch):
    monkeypatch.setattr(
        apt, "time", types.SimpleNamespace(monotonic=int, sleep=lambda _: locked_lists.close())
    )
    assert apt.offers({"patterns": [], "names": ["smi"]})["found"] == ["smi"]


def test_a_lock_that_stays_is_named_with_its_holder(locked_lists, monkeypatch):
    monkeypatch.setattr(apt, "LOCK_SECONDS", 0)
    with pytest.raises(Failure, match=rf"apt is still busy .*lists/lock.* process {os.getpid()}"):
        apt.offers({"patterns": [], "names": ["smi"]})


def test_a_key_is_fetched_with_the_proxy_login_of_dnf_conf(tmp_path, monkeypatch):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                base64.b64decode(self.headers.get("Proxy-Authorization", "").removeprefix("Basic "))
            )

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "dnf.conf").write_text(
            f"[main]\nproxy={address}\nproxy_username=CORP\\ann\nproxy_password=p@ss:/%41\n"
        )
        monkeypatch.setattr(dnf, "CONFIG", str(tmp_path / "dnf.conf"))
        assert base64.b64decode(dnf.download({"url": f"{address}/key"})["content"]) == b"CORP\\ann:p@ss:/%41"


@pytest.mark.parametrize(
    ("manager", "system_python", "ansible_needs", "ran"),
    [
        ("dnf", [3, 6], (3, 8), ["install", "purge"]),
        ("apt", [3, 8], (3, 9), ["install", "purge"]),
        ("apt", [3, 8], (3, 8), ["ansible.builtin.apt"] * 2),
        ("dnf", [3, 9], (3, 9), ["ansible.builtin.dnf"] * 2),
    ],
)
def test_ansible_uses_our_installer_where_its_modules_cannot_run(
    monkeypatch, manager, system_python, ansible_needs, ran
):
    calls = []

    def call(remote, operation, request):
        assert remote.python == "/opt/python"
        return {"version": system_python} if operation == "system_python" else calls.append(operation)

    monkeypatch.setattr(Remote, "call", call)
    monkeypatch.setattr(basic, "_PY_MIN", ansible_needs)
    action = types.SimpleNamespace(
        _connection=types.SimpleNamespace(become=None),
        _task=types.SimpleNamespace(environment=None),
        _templar=types.SimpleNamespace(template=str),
        _execute_module=lambda name, *_, **__: calls.append(name) or {},
    )
    shell = AnsibleShell("gpu1", action, {"ansible_python_interpreter": "/opt/python"})
    shell.install(["smi"], manager)
    shell.purge(["smi"], manager)
    assert calls == ran
