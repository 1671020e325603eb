"""Kernels that need other headers, another compiler or signed modules."""

import subprocess
import types

import pytest

from gpuwright.controller.execute import driver_actions
from gpuwright.controller.planning.survey import DKMS_CONFIG, DKMS_ENVIRONMENT, DRIVER_KEY
from gpuwright.controller.steps.driver import plan as step
from gpuwright.controller.steps.driver import sources, state
from gpuwright.host import dnf, driver
from gpuwright.host.system import Result
from gpuwright.shared.changes import Disruption
from tests.unit.builders import installed, written
from tests.unit.controller.steps.driver.support import (
    ROCKY,
    UBUNTU,
    V100,
    bare,
    last_change,
    order_of,
    working,
)

SIGNED = "linux-modules-nvidia-580-server-open"
UEK = "6.12.0-100.28.2.2.el9uek.x86_64"


@pytest.mark.parametrize(
    ("architecture", "kernel", "package"),
    [
        ("x86_64", "5.14.0-570.el9.x86_64", "kernel-devel-5.14.0-570.el9"),
        ("x86_64", UEK, "kernel-uek-devel-6.12.0-100.28.2.2.el9uek"),
        ("aarch64", "5.14.0-570.el9.aarch64+64k", "kernel-64k-devel-5.14.0-570.el9"),
        ("aarch64", "6.12.0-0.20.el9uek.aarch64.64k", "kernel-uek64k-devel-6.12.0-0.20.el9uek"),
    ],
)
def test_the_headers_follow_the_kernels_variant(architecture, kernel, package):
    planned = list(step.plan(bare({"kernel": kernel}, os=ROCKY, architecture=architecture)))
    assert order_of(planned).tools[0] == package
    assert (DKMS_CONFIG in written(planned)) == ("uek" in kernel)


@pytest.mark.parametrize(("gcc", "toolset"), [("140201", "14"), ("110500", "")])
def test_dkms_builds_with_the_compiler_of_each_kernel(tmp_path, gcc, toolset):
    files = written(step.plan(bare({"kernel": UEK}, os=ROCKY)))
    assert files[DKMS_CONFIG] == f'build_environment="{DKMS_ENVIRONMENT}"\n'.encode()
    for path, text in {
        f"usr/src/kernels/{UEK}/.config": f"CONFIG_CC_IS_GCC=y\nCONFIG_GCC_VERSION={gcc}\n",
        "opt/rh/gcc-toolset-14/enable": "TOOLSET=14\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    script = files[DKMS_ENVIRONMENT].decode().replace('"/', f'"{tmp_path}/')
    command = ["bash", "-c", f'kernelver={UEK}\n{script}printf %s "$TOOLSET"']
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == toolset


def test_installed_headers_count_when_no_repository_has_them_any_more(monkeypatch):
    monkeypatch.setattr(dnf, "must", lambda argv, timeout: "dkms 3-1\n")
    monkeypatch.setattr(dnf, "run", lambda argv: Result(int(argv[-1] != "kernel-devel-1-1"), "", ""))
    names = ["kernel-devel-1-1", "kernel-devel-0-1", "dkms"]
    assert dnf.offers({"patterns": [], "names": names})["found"] == ["kernel-devel-1-1", "dkms"]


@pytest.mark.parametrize(("release", "asked"), [("10.1", {}), ("11.0", {"driver_version": 620})])
def test_later_rhel_releases_get_a_driver_with_their_own_key(release, asked):
    settings = {"driver_key_fingerprint": "A" * 32 + "CDF6BA43", **asked}
    files = written(step.plan(bare(os={**ROCKY, "VERSION_ID": release}, settings=settings)))
    assert files[DRIVER_KEY].url.endswith(f"/rhel{release[:2]}/x86_64/CDF6BA43.pub")
    assert f"/rhel{release[:2]}/x86_64\n".encode() in files[sources.DNF_SOURCE]


def secure(packages, **facts):
    kernel = {"kernel": "6.8.0-9-generic", "boot_kernels": ["6.8.0-10-generic", "6.8.0-8-generic"]}
    return bare({"secure_boot": True, "packages": packages, **kernel, **facts}, os=UBUNTU)


@pytest.mark.parametrize(
    ("line", "modules"),
    [
        ("generic", "generic"),
        ("virtual", "generic"),
        ("generic-hwe-24.04", "generic-hwe-24.04"),
        ("aws", "aws"),
    ],
)
def test_secure_boot_on_ubuntu_takes_the_newest_kernel_with_its_signed_modules(line, modules):
    change = last_change(secure(installed("6.8", [f"linux-image-{line}", "linux-image-6.8.0-9-generic"])))
    order = order_of([change])
    assert order.packages == ["nvidia-headless-no-dkms-580-server-open", "nvidia-utils-580-server"]
    assert order.tools == order.newest == [f"{SIGNED}-{modules}", f"linux-image-{line}"]
    assert (change.disruption, bool(change.consent_reason)) == (Disruption.REBOOT, True)
    assert f"+linux-image-{line} (newest, held)\n" in change.diff
    assert "no security updates" in change.warnings[0]


def test_an_installed_kernel_metapackage_is_pinned_to_its_newest_version():
    host = secure(installed("6.8.0-9", ["linux-image-generic"]))
    order = order_of(step.plan(host))
    versions = {name: {"580.95.05-1": []} for name in order.packages}
    versions |= {name: {"6.8.0-9": [], "6.8.0-10": []} for name in order.tools}
    reply = {"versions": versions, "found": order.tools, "removed": []}
    wanted = driver_actions.resolve(types.SimpleNamespace(name="gpu1", call=lambda *_: reply), host, order)
    assert wanted[2:] == [f"{SIGNED}-generic=6.8.0-10", "linux-image-generic=6.8.0-10"]


def test_a_kernel_that_the_operator_holds_stays_and_gets_its_own_modules():
    host = secure(installed("6.8", ["linux-image-generic"], held=True), cards=[V100])
    order = order_of(step.plan(host))
    assert order.tools == [f"linux-modules-nvidia-580-server-6.8.0-{abi}-generic" for abi in (9, 10)]
    assert not order.newest
    assert not state.held(host)


def test_the_kernel_is_held_and_released_with_signed_modules():
    names = ["linux-image-generic", f"{SIGNED}-generic"]
    assert state.held(working({"packages": installed("6.8", names, held=True)})) == names


@pytest.mark.parametrize(
    ("system", "module"), [(UBUNTU, "nvidia-headless-580-server-open"), (ROCKY, "kmod-nvidia-open-dkms")]
)
def test_dkms_is_used_under_secure_boot_where_its_key_is_enrolled(system, module):
    host = bare({"secure_boot": True, "dkms_key_enrolled": True}, os=system)
    assert order_of(step.plan(host)).packages[0] == module


@pytest.mark.parametrize(
    ("files", "is_ubuntu", "enrolled"),
    [
        ({"var/lib/dkms/mok.pub": b"\x30\x82ours"}, False, True),
        ({"var/lib/dkms/mok.pub": b"\x30\x82ours"}, True, False),
        ({"var/lib/shim-signed/mok/MOK.der": b"\x30\x82ours"}, True, True),
        ({"var/lib/dkms/mok.pub": b"\x30\x82other"}, False, False),
        (
            {"etc/dkms/framework.conf.d/a.conf": b'mok_certificate="/k.der"\n', "k.der": b"\x30\x82ours"},
            True,
            True,
        ),
        ({}, False, False),
    ],
)
def test_dkms_key_is_looked_for_in_the_firmwares_list(tmp_path, files, is_ubuntu, enrolled):
    for path, content in {"sys/firmware/efi/mok-variables/MokListRT": b"head\x30\x82ours\0", **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert driver.dkms_key_enrolled(str(tmp_path), is_ubuntu) == enrolled
