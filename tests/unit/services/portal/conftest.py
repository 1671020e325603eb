import os
import re

import httpx
import pytest

from benchmarks.busy_portal.running import running
from benchmarks.busy_portal.site import Site

SCRIPT = "<script>alert(1)</script>"
TEAMS = {
    "vision": {"members": ["ann", "bob", "leaver", SCRIPT], "gpu_mem": 28},
    "speech": {"members": ["cat"], "gpu_mem": 14},
}


class Visitor(httpx.Client):
    """A browser with a session, and the same person's token."""

    def __init__(self, portal, user=None):
        super().__init__(base_url=portal.url, verify=False, trust_env=False, timeout=30)
        self.csrf, self.token = "", ""
        if user:
            assert self.post(portal.invitation(user)).status_code == 303
            self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/account").text)[1]
            self.token = re.search(r"gpw_[\w-]+", self.form("/account/tokens").text)[0]

    def form(self, path, headers=None, **fields):
        return self.post(path, data={"csrf": self.csrf, **fields}, headers=headers)

    def api(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self.request(method, f"/api/v1{path}", headers=headers, **options)


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portal")
    site = Site(folder, nodes=2, cards=2, teams=TEAMS, portal_admins=["root"])
    # A workspace's ports are fixed, so each test process gets a loopback address of its own.
    site.address = f"127.{1 + os.getpid() // 65536 % 250}.{os.getpid() // 256 % 256}.{os.getpid() % 254 + 1}"
    for name, user, kind in (
        ("notes", "ann", "jupyter"),
        ("code", "ann", "code-server"),
        ("shell", "ann", "ssh"),
        ("last", "leaver", "jupyter"),
        ("odd", SCRIPT, "ssh"),
    ):
        site.add_workspace(name, user, kind, site.address)
    site.add_job("job-ann-1", "ann", "waiting")
    site.add_job("job-odd-1", SCRIPT, "waiting", SCRIPT)
    site.add_history(3)
    with running(site, folder) as made:
        made.folder = folder
        yield made


@pytest.fixture
def visit(portal):
    made = []
    yield lambda user=None: made.append(Visitor(portal, user)) or made[-1]
    for visitor in made:
        visitor.close()
    for user in ("ann", "bob", "cat", "root"):
        portal.control("revoke", user=user)
