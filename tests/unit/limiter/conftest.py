"""The limit library on the simulated driver: as it is shipped, and again under sanitizers."""

import runpy
import subprocess

import pytest

from benchmarks.limited import simulated
from benchmarks.limited.rig import Rig
from gpuwright.services.device_plugin.grants import OWN_LIBRARY
from tests.manual import ROOT


def build_with(sanitizers, folder):
    """Return the library, and the sanitizers' runtime that a program must load first."""
    flags = runpy.run_path(str(ROOT / "limiter/build.py"))["FLAGS"]
    checked = ["-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    library = folder / f"{sanitizers}.so"
    subprocess.run(["gcc", *flags, *checked, "-o", library, *(ROOT / "limiter").glob("*.c")], check=True)
    runtime = subprocess.check_output(["gcc", f"-print-file-name=lib{sanitizers[0]}san.so"], text=True)
    return library, runtime.strip()


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    simulated.install_driver(folder)
    return folder


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    return build_with("address,undefined", tmp_path_factory.mktemp("sanitized"))


@pytest.fixture(scope="session")
def thread_sanitized(tmp_path_factory):
    return build_with("thread", tmp_path_factory.mktemp("sanitized"))[0]


@pytest.fixture
def host(driver, tmp_path):
    return simulated.make_host(tmp_path / "host", driver)


@pytest.fixture
def shipped(host):
    with Rig(*host) as rig:
        yield rig


@pytest.fixture(params=["shipped", "sanitized"])
def rig(host, request):
    (cards, env), library = host, OWN_LIBRARY
    if request.param == "sanitized":
        library, runtime = request.getfixturevalue("sanitized")
        # Python itself leaks.
        env |= {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    with Rig(cards, env, library) as rig:
        yield rig
