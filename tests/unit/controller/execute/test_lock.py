import dataclasses
import os
import subprocess

import pytest

from gpuwright.controller.execute import lock
from gpuwright.host import main
from gpuwright.host.system import read_text
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.client import ConflictError
from gpuwright.shared.kube.lease import Holder


class Host:
    """The real lease file, in a temporary folder."""

    name = "gpu1"

    def call(self, operation, request):
        return main.OPERATIONS[operation](request)

    def take(self, holder, seconds=600):
        lock.take_host(self, holder, seconds, read_text("/etc/machine-id").strip())

    def release(self, holder):
        lock.release_host(self, holder)


class Api:
    """One Lease, with the server's check of its version."""

    def __init__(self):
        self.leases, self.version = [], 0

    def find(self, *_):
        return list(self.leases)

    def replace(self, lease):
        if lease["metadata"].get("resourceVersion") != (self.version if self.leases else None):
            raise ConflictError("Conflict")
        self.version += 1
        lease["metadata"]["resourceVersion"] = self.version
        self.leases = [lease]

    create = replace

    def delete(self, items):
        self.leases = []

    def take(self, holder, seconds=600):
        lock.take_cluster(self, holder, seconds)

    def release(self, holder):
        lock.release_cluster(self, holder)


@pytest.fixture(params=[Host, Api])
def place(request, journal_root):
    return request.param()


@pytest.fixture
def dead():
    with subprocess.Popen(["true"]) as process:
        pass
    return Holder.of("first", process.pid)


def alive(run):
    return Holder.of(run, os.getpid())


def assert_held_by(place, run):
    with pytest.raises(GpuwrightError, match=rf"holds the lock \({run}, by .* expires in 10 min"):
        place.take(alive("another"))


def test_a_live_holder_can_renew_and_keeps_others_out(place):
    place.take(alive("first"))
    place.take(alive("first"))
    assert_held_by(place, "first")


def test_a_dead_holder_on_this_controller_is_taken_over(place, dead):
    place.take(dead)
    place.take(alive("second"))
    assert_held_by(place, "second")


def test_a_holder_on_another_controller_is_never_taken_for_dead(place, dead):
    place.take(dataclasses.replace(dead, table="elsewhere"))
    assert_held_by(place, "first")


def test_a_lease_expires(place):
    place.take(alive("first"), seconds=-1)
    place.take(alive("second"))
    assert_held_by(place, "second")


def test_only_the_holder_releases(place):
    place.take(alive("first"))
    place.release(alive("second"))
    assert_held_by(place, "first")
    place.release(alive("first"))
    place.take(alive("second"))
    assert_held_by(place, "second")


def test_a_lease_leaves_nothing_on_a_host(journal_root):
    Host().take(alive("first"))
    Host().release(alive("first"))
    assert not journal_root.exists()


def test_of_two_runs_that_both_saw_no_lease_one_loses(monkeypatch):
    api = Api()
    monkeypatch.setattr(api, "find", lambda *_: [])
    api.take(alive("first"))
    with pytest.raises(GpuwrightError, match="cannot take the lock"):
        api.take(alive("second"))
