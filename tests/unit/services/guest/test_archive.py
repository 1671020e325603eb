import gzip
import io
import os
import tarfile
import threading

import pytest

from gpuwright.services.guest import archive, transfer
from gpuwright.services.guest.notices import Notices
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.guest import backups


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir(0o700)
    (home / "a b").mkdir()
    (home / "a b" / os.fsdecode(b"caf\xe9\n")).write_bytes(os.urandom(100_000))
    (home / "shared").write_text("for the group")
    (home / "shared").chmod(0o666)
    (home / "twin").hardlink_to(home / "shared")
    (home / "outside").symlink_to("/etc")
    (home / "dangling").symlink_to("nowhere")
    os.mkfifo(home / "pipe")
    return home


def backup_of(home):
    archive.write(home, stream := io.BytesIO())
    return stream.getvalue()


def test_a_move_over_http_is_exact_and_keeps_what_lay_in_its_way(home, tmp_path):
    (target := tmp_path / "node/ann").mkdir(parents=True)
    (target / "stranger").write_text("kept")
    with transfer.server(home, "secret", "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(SystemExit):
            transfer.fetch("127.0.0.1", server.server_port, "guess", target)
        transfer.fetch("127.0.0.1", server.server_port, "secret", target)
        server.shutdown()
    assert archive.digest(target) == archive.digest(home)
    assert (target / "twin").samefile(target / "shared")
    assert [path.read_text() for path in tmp_path.glob("node/ann.before-*/stranger")] == ["kept"]


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("for the grouq"),
        lambda path: path.chmod(0o600),
        lambda path: path.unlink(),
    ],
)
def test_a_copy_that_differs_is_thrown_away(home, tmp_path, change):
    stream = io.BytesIO(backup_of(home))
    change(home / "shared")
    with pytest.raises(GpuwrightError, match="differs"):
        archive.adopt(stream, tmp_path / "copy", lambda: archive.digest(home))
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_restore_loses_no_file(home):
    backup = backup_of(home)
    (home / "shared").write_text("newer")
    (home / "new").write_text("only here")
    aside = archive.restore(io.BytesIO(backup), home)
    texts = [(home / name).read_text() for name in ("shared", f"{aside}/shared", "new")]
    assert texts == ["for the group", "newer", "only here"]


def crafted(*entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as made:
        for name, kind, target in (("home", tarfile.DIRTYPE, ""), *entries):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, target, 0o700
            made.addfile(entry)
    return stream.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[: len(good) // 2],
        lambda good: good[:-3],
        lambda good: good[:5000] + bytes([good[5000] ^ 1]) + good[5001:],
        lambda good: gzip.compress(gzip.decompress(good).replace(b'"format": 1', b'"format": 2')),
        lambda good: crafted(),
        lambda good: crafted(("home/../../escaped", tarfile.REGTYPE, "")),
        lambda good: crafted(
            ("home/l", tarfile.SYMTYPE, "../../.."), ("home/l/escaped", tarfile.REGTYPE, "")
        ),
        lambda good: crafted(("home/disk", tarfile.BLKTYPE, "")),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(home, tmp_path, damage):
    bad, before = damage(backup_of(home)), archive.digest(tmp_path)
    for read in (backups.check, lambda stream: archive.restore(stream, home)):
        with pytest.raises(InputError):
            read(io.BytesIO(bad))
    assert archive.digest(tmp_path) == before


def test_a_notice_is_shown_once_even_after_a_restart_and_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "1700000000000").write_text("stopped\x1b[2J")
    assert Notices(tmp_path, tmp_path / "mark").take_new() == b"\r\ngpuwright: stopped[2J\r\n"
    assert Notices(tmp_path, tmp_path / "mark").take_new() == b""
