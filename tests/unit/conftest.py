"""Fixtures for all the unit tests."""

import pytest

from gpuwright.controller.config.inventory import reader
from gpuwright.host import journal
from gpuwright.services.common import mirror
from gpuwright.services.device_plugin import kubelet, plugin
from tests.unit.services.fake_api import FakeApi


@pytest.fixture
def journal_root(tmp_path, monkeypatch):
    root = tmp_path / "state"
    monkeypatch.setattr(journal, "ROOT", str(root))
    return root


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script of the given name first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return str(folder / name)

    return write


@pytest.fixture(autouse=True)
def _no_inventory_from_the_environment(monkeypatch):
    monkeypatch.delenv(reader.ENVIRONMENT_VARIABLE, raising=False)


@pytest.fixture
def write(tmp_path):
    """Write files, given by name as text or bytes, and return the path of the first."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / next(iter(files)))

    return write_files


@pytest.fixture
def load(write):
    """Load an inventory: the text of hosts.ini, or files by name with the inventory first."""

    def load_files(files, limit=None, **secrets):
        path = write(files if isinstance(files, dict) else {"hosts.ini": files})
        return reader.load([path], limit, reader.Secrets(**secrets))

    return load_files


@pytest.fixture
def refusal(load):
    """The message with which an inventory is refused."""

    def message(files, limit=None, **secrets):
        with pytest.raises(reader.InputError) as caught:
            load(files, limit, **secrets)
        return str(caught.value)

    return message


@pytest.fixture
def api(tmp_path, monkeypatch):
    """An API server that is not started yet, for services that hurry."""
    monkeypatch.setattr(mirror, "_FIRST_PAUSE", 0.005)
    monkeypatch.setattr(mirror, "_LONGEST_PAUSE", 0.02)
    monkeypatch.setattr(kubelet, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(plugin, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(plugin, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(plugin, "GATHER_SECONDS", 0.005)
    return FakeApi(tmp_path)
