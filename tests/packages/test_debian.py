"""The plan for Debian against Debian's real archive, as far as apt resolving it. It needs no root."""

import os
import platform
import re
import subprocess
import types
from pathlib import Path

import pytest

from gpuwright.controller.execute import driver_actions
from gpuwright.controller.steps.driver import cards, packages
from gpuwright.controller.steps.driver import plan as step
from gpuwright.controller.steps.driver.order import InstallDriver
from gpuwright.host import apt
from gpuwright.host.system import must
from gpuwright.shared import pins
from tests.packages import private_apt
from tests.unit.builders import actions_of, machine, written

SOURCES = "/etc/apt/sources.list.d/debian.sources"
HERE = types.SimpleNamespace(name="gpu1", call=lambda operation, request: getattr(apt, operation)(request))
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def bare(debian, modules=None, kernel="", images=()):
    installed = {name: {"version": "1"} for name in images}
    return machine(
        os={"ID": "debian", "VERSION_ID": debian.release, "VERSION_CODENAME": debian.suite},
        smi={"code": 127, "output": ""},
        driver={"cards": [0x1EB8], "kernel": kernel, "archives": [SOURCES], "packages": installed},
        files={SOURCES: (debian.folder / "sources.list.d/debian.sources").read_bytes()},
        settings={"driver_modules": modules},
    )


@pytest.fixture(scope="module", params=[("12", "bookworm"), ("13", "trixie")], ids=lambda pair: pair[1])
def debian(request, tmp_path_factory):
    """A system with only `main`, to which the plan has added its source."""
    release, suite = request.param
    system = types.SimpleNamespace(release=release, suite=suite, folder=tmp_path_factory.mktemp(suite))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {**os.environ, **private_apt.configure(system.folder, suite)})
        for path, content in written(step.plan(bare(system))).items():
            if path.endswith(".list"):
                (system.folder / "sources.list.d" / Path(path).name).write_bytes(content)
        must(["apt-get", "update", "-o", "APT::Update::Error-Mode=any"], timeout=600)
        yield system


@pytest.mark.parametrize(
    ("modules", "module"),
    [(None, "nvidia-kernel-dkms"), pytest.param("open", "nvidia-open-kernel-dkms", marks=pytest.mark.full)],
)
def test_apt_resolves_the_plan_to_one_headless_driver(debian, modules, module):
    image = f"linux-image-{ARCHITECTURE}"
    kernel = re.search(r"Depends: linux-image-(\S+)", must(["apt-cache", "depends", image])).group(1)
    host = bare(debian, modules, kernel, [image])
    (install,) = actions_of(step.plan(host), InstallDriver)
    wanted = driver_actions.resolve(HERE, host, install.order)

    simulation = must(["apt-get", "install", "--simulate", "--no-install-recommends", *wanted])
    got = dict(re.findall(r"(?m)^Inst (\S+) \((\S+)", simulation))
    assert {"dkms", "nvidia-persistenced", f"linux-headers-{kernel}", f"linux-headers-{ARCHITECTURE}"} <= set(
        got
    )
    assert [name for name in got if name.endswith("-dkms")] == [module]
    parts = (module, "nvidia-smi", "libcuda1", "libnvidia-ml1", "firmware-nvidia-gsp")
    (version,) = {packages.upstream(got[name]) for name in parts}
    assert packages.satisfies(version, str(pins.DEBIAN_DRIVER_BRANCHES[debian.release]))
    assert not [name for name in got if name.startswith("xserver")]
    # Whatever has the driver's version must be held with it.
    assert all(packages.is_driver(name) for name in got if packages.upstream(got[name]) == version)


def test_the_ranges_agree_with_the_lists_of_nvidia_detect(debian):
    folder = debian.folder
    subprocess.run(["apt-get", "download", "-qq", "nvidia-detect"], cwd=folder, env=os.environ, check=True)
    must(["dpkg-deb", "--extract", str(next(folder.glob("nvidia-detect*.deb"))), str(folder / "detect")])

    def listed(name):
        return {
            int(one[4:], 16) for one in (folder / f"detect/usr/share/nvidia/{name}.ids").read_text().split()
        }

    current, opened, legacy = listed("nvidia"), listed("nvidia-open"), listed("nvidia-tesla-470")
    assert min(len(current), len(opened), len(legacy - current)) > 20
    for device in current:
        cards.check_branch([device], pins.DEBIAN_DRIVER_BRANCHES[debian.release], chosen=False)
    assert all(cards.OPEN in cards.generation(device).flavours for device in opened)
    refused = {device for device in legacy - current if not cards.generation(device).flavours}
    # The rest are single later models that NVIDIA has dropped.
    assert len(legacy - current - refused) < 6
