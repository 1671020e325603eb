import errno
import json
import os
import signal

import pytest

from gpuwright.host import daemons, files, guard, journal
from gpuwright.host.system import Failure

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def config(tmp_path, journal_root):
    path = tmp_path / "etc" / "daemon.conf"
    path.parent.mkdir()
    path.write_bytes(b"old")
    return path


@pytest.fixture(autouse=True)
def loaded(config, monkeypatch):
    """What a daemon has read at each start. It rejects `invalid` in validation, and crashes on `fatal`."""
    reads = []

    class Fake(daemons.Daemon):
        def validate(self, path, candidate):
            if files.read(candidate) == b"invalid":
                raise Failure("It is invalid.")

        def activate(self):
            reads.append(files.read(str(config)))

        def health_problem(self, changed):
            if reads[-1] == b"garbling":
                raise ValueError("an answer that cannot be parsed")
            return "it is dead" if reads[-1] == b"fatal" else ""

        def logs(self):
            return "its last words"

    monkeypatch.setitem(daemons.KINDS, "fake", Fake)
    return reads


def edit(path, content, **fields):
    expect = files.digest(files.read(str(path)))
    return {
        "path": str(path),
        "expect": expect,
        "content": files.encode(content),
        "mode": 0o644,
        "prune": [],
    } | fields


def request(*edits, undoes=None):
    about = {"run": "run", "step": "runtime", "summary": "edit", "undoes": undoes}
    return {**about, "daemon": {"kind": "fake", "timeout": -1}, "files": edits}


def states():
    return [entry["state"] for entry in journal.entries()]


def killed(monkeypatch, owner, name, call, *edits):
    """Run a change in its own process, which is killed as it makes that call for the nth time."""
    real, calls, tester = getattr(owner, name), [], os.getpid()

    def fatal(*arguments, **named):
        calls.append(name)
        if len(calls) == call and os.getpid() != tester:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **named)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fatal)
        with pytest.raises(Failure, match="was killed"):
            guard.change(request(*edits))


def test_a_change_is_activated_and_its_original_is_kept_from_other_users(config, loaded, journal_root):
    guard.change_here(request(edit(config, b"new")))
    assert (loaded, os.listdir(config.parent)) == ([b"new"], [config.name])
    assert files.decode(journal.in_effect()[0]["files"][0]["before"]) == b"old"
    assert journal_root.stat().st_mode & 0o077 == 0


def test_a_detached_change_reports_its_result_and_its_failure(config):
    assert guard.change(request(edit(config, b"new"))) == {"entry": 1}
    with pytest.raises(Failure, match="it is dead"):
        guard.change(request(edit(config, b"fatal")))
    assert config.read_bytes() == b"new"


def test_a_file_that_changed_since_the_survey_is_left(config, loaded):
    stale = request(edit(config, b"new"))
    config.write_bytes(b"theirs")
    with pytest.raises(Failure, match="changed since it was surveyed"):
        guard.change_here(stale)
    assert (config.read_bytes(), loaded, states()) == (b"theirs", [], [])


def test_one_rejected_candidate_keeps_every_file_as_it_was(config, loaded):
    with pytest.raises(Failure, match=r"It is invalid\. Nothing was changed"):
        guard.change_here(request(edit(config, b"new"), edit(config.parent / "a/b/c", b"invalid")))
    assert (config.read_bytes(), os.listdir(config.parent), loaded) == (b"old", [config.name], [])


def test_a_failed_probe_restores_and_quotes_the_daemon(config, loaded):
    with pytest.raises(Failure, match=r"(?s)it is dead.*works as before.*its last words"):
        guard.change_here(request(edit(config.parent / "a/b/c", b"x"), edit(config, b"fatal")))
    assert (loaded, os.listdir(config.parent)) == ([b"fatal", b"old"], [config.name])
    assert (states(), journal.in_effect()) == ([journal.RESTORED], [])


def test_a_restore_that_does_not_help_says_so(config):
    config.write_bytes(b"fatal")
    with pytest.raises(Failure, match="has NOT recovered"):
        guard.change_here(request(edit(config.parent / "other", b"x")))


def test_an_unforeseen_error_in_the_probe_restores_too(config):
    with pytest.raises(Failure):
        guard.change(request(edit(config, b"garbling")))
    assert config.read_bytes() == b"old"


@pytest.mark.parametrize("content", [b"new", b"fatal"])
def test_owner_mode_and_link_survive(config, content):
    if os.geteuid() == 0:
        os.chown(config, 1234, 5678)
    config.chmod(0o640)
    link, owner = config.parent / "link", files.ownership(str(config))
    link.symlink_to(config)
    if content == b"fatal":
        with pytest.raises(Failure):
            guard.change_here(request(edit(link, content)))
    else:
        guard.change_here(request(edit(link, content)))
    assert link.is_symlink()
    assert (config.read_bytes(), files.ownership(str(config))) == (content.replace(b"fatal", b"old"), owner)


@pytest.mark.parametrize("neighbour", [False, True])
def test_an_undo_removes_the_folders_that_are_then_empty(config, neighbour):
    path = config.parent / "a/b/c"
    guard.change_here(request(edit(path, b"x", mode=0o600)))
    assert path.stat().st_mode & 0o777 == 0o600
    if neighbour:
        (config.parent / "a/theirs").touch()
    folders = journal.in_effect()[0]["files"][0]["folders"]
    guard.change_here(request(edit(path, None, prune=folders), undoes=[1]))
    assert (path.parent.exists(), path.parent.parent.exists(), journal.in_effect()) == (False, neighbour, [])


@pytest.mark.parametrize("write", [1, 2, 3], ids=["original", "candidate", "journal"])
def test_a_full_disk_changes_nothing(config, loaded, monkeypatch, write):
    real, calls = os.fchmod, []

    def fchmod(*arguments):
        calls.append(arguments)
        if len(calls) >= write:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)

    monkeypatch.setattr(os, "fchmod", fchmod)
    with pytest.raises(Failure, match=r"No space left on device\. Nothing was changed"):
        guard.change_here(request(edit(config, b"new")))
    assert (config.read_bytes(), os.listdir(config.parent), loaded) == (b"old", [config.name], [])


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (files, "write", 2),
        (journal, "start", 1),
        (guard, "_swap", 1),
        (guard, "_swap", 2),
        (daemons.Daemon, "wait_until_healthy", 1),
        (guard, "_clean", 1),
        (journal, "save", 2),
    ],
)
def test_a_change_killed_at_any_stage_is_undone_and_can_be_repeated(config, monkeypatch, owner, name, call):
    second = config.parent / "second"
    edits = edit(config, b"new"), edit(second, b"made")
    killed(monkeypatch, owner, name, call, *edits)
    guard.recover_here()
    assert (config.read_bytes(), second.exists(), journal.in_effect()) == (b"old", False, [])
    guard.change_here(request(*edits))
    assert (config.read_bytes(), sorted(os.listdir(config.parent))) == (b"new", [config.name, "second"])


def test_a_restore_that_is_killed_is_finished_later(config, loaded, monkeypatch):
    killed(monkeypatch, guard, "_swap", 2, edit(config, b"fatal"))
    assert config.read_bytes() == b"fatal"
    guard.recover_here()
    assert (loaded, states()) == ([b"old"], [journal.RESTORED])


def test_somebodys_repair_after_a_crash_is_kept(config, monkeypatch):
    killed(monkeypatch, daemons.Daemon, "wait_until_healthy", 1, edit(config, b"fatal"))
    config.write_bytes(b"repaired")
    guard.recover_here()
    assert (config.read_bytes(), os.listdir(config.parent)) == (b"repaired", [config.name])


def test_a_recovery_that_leaves_the_daemon_dead_is_a_failure(config, monkeypatch):
    config.write_bytes(b"fatal")
    killed(monkeypatch, daemons.Daemon, "wait_until_healthy", 1, edit(config, b"new"))
    with pytest.raises(Failure, match="NOT recovered"):
        guard.recover_here()


@pytest.mark.parametrize(
    ("text", "cause"), [(json.dumps({"format": journal.FORMAT + 1}), "newer gpuwright"), ("{", "damaged")]
)
def test_a_journal_that_cannot_be_understood_stops_every_change(config, text, cause):
    with open(os.path.join(journal.folder("journal"), "000001.json"), "w") as file:
        file.write(text)
    with pytest.raises(Failure, match=cause):
        guard.change_here(request(edit(config, b"new")))
    assert config.read_bytes() == b"old"


def test_the_journal_is_forgotten_only_once_nothing_is_in_effect(config):
    guard.change_here(request(edit(config, b"new")))
    with pytest.raises(Failure, match="still has changes"):
        journal.forget({})
    journal.record({"undoes": [1]})
    journal.forget({})
    assert not journal.exists()


def test_two_changes_do_not_overlap(config, monkeypatch):
    monkeypatch.setattr(journal, "LOCK_WAIT_SECONDS", -1)
    with journal.lock(), pytest.raises(Failure, match="still running"):
        guard.change_here(request(edit(config, b"new")))
