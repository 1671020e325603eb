import pytest

from gpuwright.host import journal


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
