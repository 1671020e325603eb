import dataclasses
import types

import pytest

from gpuwright.controller.execute import driver_actions
from gpuwright.controller.planning.model import RefreshSource
from gpuwright.controller.planning.survey import RPM_KEY
from gpuwright.controller.steps.driver import packages
from gpuwright.controller.steps.driver.order import Order
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared import polling
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from tests.unit.builders import actions_of, machine, written
from tests.unit.controller.steps.driver.support import ROCKY, bare

OFFERS = {
    "smi": {"580.9.1-1": ["ml", "libc"], "580.10.1-1": ["ml"], "580.10.1-2": ["ml"], "595.1-1": ["ml"]},
    "ml": {"580.9.1-1": [], "580.10.1-2": [], "595.1-1": []},
    "fabric-manager": {"580.9.1-1": []},
    "libc": {"2.41-1": []},
}
ORDER = Order("580", "open", ["smi"], ["headers", "dkms"], ["meta"], [], "Enable EPEL.")


@pytest.mark.parametrize(
    ("fields", "chosen"),
    [
        ({}, {"smi": "580.10.1-2", "ml": "580.10.1-2"}),
        ({"version": "580.9"}, {"smi": "580.9.1-1", "ml": "580.9.1-1"}),
        (
            {"packages": ["smi", "fabricmanager|fabric-manager"]},
            {"smi": "580.9.1-1", "ml": "580.9.1-1", "fabric-manager": "580.9.1-1"},
        ),
    ],
)
def test_the_newest_driver_that_is_offered_whole_is_chosen(fields, chosen):
    assert packages.choose(dataclasses.replace(ORDER, **fields), OFFERS) == chosen


@pytest.mark.parametrize(
    ("fields", "found", "removed", "cause"),
    [
        ({"version": "580.1"}, [], [], r"no smi 580\.1\. Its versions: 595\.1, 580\.10\.1, 580\.9\.1"),
        ({"version": "595", "packages": ["smi", "fabric-manager"]}, [], [], "but no fabric-manager"),
        ({}, ["dkms"], [], "no headers. Archives drop .* `apt-get dist-upgrade`, reboot"),
        ({}, ["headers"], [], "no dkms. Enable EPEL"),
        (
            {},
            ORDER.tools,
            ["nvidia-utils-535", "nvidia-container-toolkit"],
            "remove nvidia-container-toolkit,",
        ),
        ({}, ORDER.tools, ["linux-image-6.8.0-nvidia"], "would remove linux-image"),
    ],
)
def test_an_order_that_cannot_be_filled_names_why(fields, found, removed, cause):
    reply = {"versions": OFFERS, "found": found, "trouble": "", "removed": removed}
    remote = types.SimpleNamespace(name="gpu1", call=lambda *_: reply)
    with pytest.raises(GpuwrightError, match=f"^gpu1: .*{cause}"):
        driver_actions.resolve(remote, bare(), dataclasses.replace(ORDER, **fields))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    passing = types.SimpleNamespace(monotonic=lambda: now[0], sleep=lambda wait: now.append(now.pop() + wait))
    monkeypatch.setattr(polling, "time", passing)


def rebooting(*answers):
    """Return a host that reports these boot ids in turn, and repeats the last. None means it is down."""
    left, reconnections = list(answers), []

    def call(operation, request):
        if (boot_id := left.pop(0) if len(left) > 1 else left[0]) is None:
            raise UnreachableError("Connection refused")
        return {"boot_id": boot_id}

    shell = types.SimpleNamespace(reconnect=lambda: reconnections.append(1))
    return types.SimpleNamespace(name="gpu1", call=call, shell=shell, left=left, reconnections=reconnections)


def test_a_reboot_ends_with_a_new_boot_id(clock):
    host = rebooting("a", "a", None, None, "b", "unasked")
    driver_actions.reboot(host, 60)
    assert (host.left, len(host.reconnections)) == (["unasked"], 2)


@pytest.mark.parametrize(("then", "cause"), [("a", "has not gone down"), (None, "Connection refused")])
def test_a_host_that_does_not_come_back_is_given_up(clock, then, cause):
    with pytest.raises(GpuwrightError, match=f"not back 60 s .*{cause}"):
        driver_actions.reboot(rebooting("a", then), 60)


def rocky(text):
    path = "/etc/yum.repos.d/site.repo"
    return machine(os=ROCKY, dnf_sources=[path], files={path: text.encode()})


@pytest.mark.parametrize("end", ["$basearch", "x86_64/"])
@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_the_toolkit_reuses_an_enabled_dnf_repository(end, saved):
    text = f"[site]\nbaseurl=https://nvidia.github.io/libnvidia-container/stable/rpm/{end}\n"
    (refresh,) = actions_of(toolkit.plan(rocky(saved(text))), RefreshSource)
    assert refresh.source == "/etc/yum.repos.d/site.repo"
    files = written(toolkit.plan(rocky(saved(f"{text}enabled=0\n"))))
    assert files[RPM_KEY].armoured
    assert b"\nrepo_gpgcheck=1\n" in files[toolkit.DNF_SOURCE]


def test_a_saved_error_page_among_dnfs_sources_is_named():
    with pytest.raises(InputError, match=r"site\.repo is not a dnf repository"):
        list(toolkit.plan(rocky("<html>404</html>")))
