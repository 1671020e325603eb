"""Handing a home to its user, also on storage where root has no rights."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from gpuwright.services.guest import home

NOBODY, USER, GROUP = 65534, 1000, 100
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other users needs root")


def succeeds_as(user, work, *arguments):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    code = 1
    try:
        os.setgroups([])
        os.setgid(GROUP if user == USER else user)
        os.setuid(user)
        work(*arguments)
        code = 0
    finally:
        os._exit(code)


@pytest.fixture
def folder():
    """Give a folder outside pytest's own, which only root can enter."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def test_a_new_home_becomes_private_to_its_user(folder):
    folder.chmod(0o755)
    (folder / "file").touch()
    assert not succeeds_as(USER, home.require_writable, folder)
    home.hand_over(folder, USER, GROUP)
    assert (stat.S_IMODE(folder.stat().st_mode), (folder / "file").stat().st_uid) == (0o700, USER)
    assert succeeds_as(USER, home.require_writable, folder)


@pytest.mark.parametrize("mode", [0o777, 0o700], ids=["new", "locked by 0.1.0"])
def test_a_home_on_nfs_that_squashes_root_stays_usable(folder, mode):
    """On such NFS, the provisioner's folder belongs to nobody, and root's calls are nobody's too."""
    os.chown(folder, NOBODY, NOBODY)
    folder.chmod(mode)
    assert succeeds_as(NOBODY, home.hand_over, folder, USER, GROUP)
    assert succeeds_as(USER, home.require_writable, folder)
    assert succeeds_as(USER, (folder / "file").touch)


def test_a_private_home_with_files_is_never_opened_to_all(folder):
    os.chown(folder, NOBODY, NOBODY)
    (folder / "file").touch()
    assert succeeds_as(NOBODY, home.hand_over, folder, USER, GROUP)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not succeeds_as(USER, home.require_writable, folder)


def test_its_user_can_empty_a_home_with_read_only_folders(folder):
    (folder / "cache/module").mkdir(parents=True)
    (folder / "cache/module/file").touch()
    (folder / "cache/module").chmod(0o555)
    home.hand_over(folder, USER, GROUP)
    assert succeeds_as(USER, home.wipe, folder)
    assert not list(folder.iterdir())
