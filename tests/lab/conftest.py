"""One lab for the whole run. A lab that cannot start fails the tests that need it."""

import os

import pytest

from gpuwright.lab import Lab, LabSpec
from tests.lab.group import Group
from tests.lab.site import Site


class Labs:
    """Replaces the lab only when a test needs other hosts, or an untouched one."""

    def __init__(self):
        self.lab = Lab()
        # GPUWRIGHT_KEEP_LAB=1 uses a lab that is up, and leaves it up, for work on one test.
        self.keep = os.environ.get("GPUWRIGHT_KEEP_LAB") == "1"
        self.ours = self.keep
        # Whether the last test that used the lab is known to have left it as `apply` makes it.
        self.provisioned = False

    def get(self, spec, fresh=False):
        if fresh or not (self.ours and self.lab.is_up() and self.lab.spec == spec):
            self.lab.up(spec, fresh=True)
            self.ours, self.provisioned = True, False
        return self.lab

    def untouched(self, folder):
        """A site that gpuwright has never been on, or has left."""
        site, self.provisioned = Site(self.get(LabSpec()), folder), False
        if any(site.sh(host, "ls -d /var/lib/gpuwright", check=False) for host in site.hosts):
            return Site(self.get(LabSpec(), fresh=True), folder)
        return site


@pytest.fixture(scope="session")
def labs():
    labs = Labs()
    yield labs
    if labs.ours and not labs.keep:
        labs.lab.down()


@pytest.fixture
def lab(labs):
    return labs.get(LabSpec())


@pytest.fixture
def site(lab, tmp_path):
    yield Site(lab, tmp_path)
    if lab.is_up():
        lab.kubectl("delete", "deployments,poddisruptionbudgets,pods", "--selector=test")


@pytest.fixture
def untouched(labs, site):
    return labs.untouched(site.folder)


@pytest.fixture
def provisioned(labs, site, request):
    if not labs.provisioned:
        site.gpuwright("apply", "--yes")
    failures = request.session.testsfailed
    yield site
    kept = request.node.get_closest_marker("keeps_provisioning")
    labs.provisioned = bool(kept) and request.session.testsfailed == failures


@pytest.fixture
def group(labs, site):
    """Three teams in the inventory. They are not applied yet."""
    labs.provisioned, made = False, Group(site)
    yield made
    made.clear()


@pytest.fixture(params=["pyinfra", "ansible"])
def engine(request):
    return request.param
