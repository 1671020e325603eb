import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwright
from tests import manual


@pytest.fixture
def inventory(tmp_path):
    """An inventory whose one host is a reserved loopback port, on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        path = tmp_path / "hosts.ini"
        path.write_text(f"[gpu]\nbox ansible_host=127.0.0.1 ansible_port={closed.getsockname()[1]}\n")
        yield path


def test_every_exported_name_exists_and_is_in_the_manual():
    page = (manual.ROOT / "docs/python.md").read_text()
    assert [name for name in gpuwright.__all__ if f"`{getattr(gpuwright, name).__name__}" not in page] == []
    assert [name for name in vars(gpuwright.Site) if name[0] != "_" and f"`{name}" not in page] == []


def test_bad_input_is_refused_before_any_connection(inventory):
    with pytest.raises(gpuwright.InputError, match="does not exist"):
        gpuwright.Site(inventory.with_name("missing"))
    with pytest.raises(gpuwright.InputError, match="no step 'tolkit'"):
        gpuwright.Site(inventory).plan("tolkit")


def test_a_host_that_is_not_reached_is_an_error_or_a_finding(inventory, capsys):
    site = gpuwright.Site(inventory)
    assert site.hosts == ["box"]
    with pytest.raises(gpuwright.GpuwrightError, match=r"(?s)box.*Nothing was changed"):
        site.apply(approve=pytest.fail)
    assert [(one.host, one.check) for one in site.doctor()] == [("box", "unreachable")]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ro", ["rollback"]), ("plan --exi", ["--exit-code"]), ("apply --only too", ["toolkit"])],
)
def test_bash_completes(typed, offered):
    script = f"""eval "$(_GPUWRIGHT_COMPLETE=source_bash gpuwright)"
    COMP_WORDS=(gpuwright {typed}); COMP_CWORD={len(typed.split())}
    $(complete -p gpuwright | grep -o '_[a-z_]*') gpuwright; echo "${{COMPREPLY[@]}}" """
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).split() == offered
