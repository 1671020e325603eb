"""Ctrl-C and SIGTERM, sent to the real command while it waits."""

import signal
import subprocess
import sys

import pytest

from tests.manual import ROOT

signals = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )


def messages(stderr):
    return [line for line in stderr.splitlines() if not line.endswith(" ...")]  # Those show progress.


@signals
def test_apply_says_what_was_done_releases_its_lock_and_begins_nothing_more(tmp_path, number):
    (tmp_path / "hosts.ini").write_text("[gpu]\ngpu1 ansible_ssh_executable=false\n")
    with start("-m", "tests.unit.cli.interrupted_apply", "apply", "-yi", tmp_path / "hosts.ini") as run:
        assert "began second\n" in iter(run.stdout.readline, ""), run.stderr.read()
        run.send_signal(number)
        run.send_signal(number)  # As `timeout` does.
        out, err = run.communicate(timeout=120)
    assert (run.returncode, set(out.splitlines())) == (130, {"released gpu1"})
    assert messages(err) == [
        "Interrupted. Made 1 of 3 changes. Cut short: [gpu1] do the second. "
        "Steps not finished: second, third. Running it again resumes."
    ]


@signals
def test_a_survey_that_waits_for_ssh_ends_with_one_line(tmp_path, number):
    # The fake ssh sends the signal, and exits after the command does.
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\nkill -{number.value} $PPID\nwhile kill -0 $PPID; do sleep 0.1; done\n")
    ssh.chmod(0o755)
    (tmp_path / "hosts.ini").write_text(f"[gpu]\ngpu1 ansible_ssh_executable={ssh}\n")
    with start("-m", "gpuwright", "plan", "-i", tmp_path / "hosts.ini") as run:
        out, err = run.communicate(timeout=120)
    assert (run.returncode, out, messages(err)) == (130, "", ["Interrupted. Nothing was changed."])
