import shutil
import zipfile

import pytest

from gpuwright.controller.clients.images import build_image
from gpuwright.controller.formats.oci.sources import REQUIREMENTS
from tests.unit.controller.clients.images.fake_registry import FakeRegistry


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Keep every test away from the user's logins, cache and package index."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "config.json"


@pytest.fixture
def registry():
    with FakeRegistry() as server:
        yield server


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    """Write a tiny wheel for each pin. Each grpcio wheel is for one Python and one architecture."""
    directory = tmp_path_factory.mktemp("wheels")
    native = [f"cp{v}-cp{v}-manylinux2014_{machine}" for v in (311, 312) for machine in ("x86_64", "aarch64")]
    for pin in REQUIREMENTS.read_text().split():
        name, version = pin.replace("-", "_").split("==")
        for tag in native if name == "grpcio" else ["py3-none-any"]:
            stem = f"{name}-{version}"
            with zipfile.ZipFile(directory / f"{stem}-{tag}.whl", "w") as wheel:
                wheel.writestr(f"{name}/__init__.py", tag)
                wheel.writestr(f"{stem}.data/platlib/{name}/extra.py", "")
                wheel.writestr(f"{stem}.data/scripts/tool", "")
                wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
    return directory


@pytest.fixture(scope="session")
def images(tmp_path_factory, wheelhouse):
    cache = tmp_path_factory.mktemp("cache")
    with FakeRegistry() as server:
        base = server.add_base()
        return {
            name: build_image(base, name, wheelhouse=wheelhouse, cache=cache) for name in ("amd64", "arm64")
        }


@pytest.fixture
def warm_cache(tmp_path, images):
    """A cache that has the wheels' layers, so that a build does not wait for pip."""
    return shutil.copytree(images["amd64"].cache, tmp_path / "cache")
