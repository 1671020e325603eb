import gzip
import json
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwright.controller.clients.images import build_image, image_tag, write_archive
from gpuwright.controller.formats.oci import sources
from gpuwright.controller.formats.oci.model import digest_of
from gpuwright.controller.formats.oci.store import Store
from gpuwright.shared.errors import GpuwrightError
from tests.manual import ROOT
from tests.unit.controller.clients.images.fake_registry import BASE_LAYER


def read(image, blob):
    return Store(image.cache).path(blob).read_bytes()


def files_of(path):
    with tarfile.open(path) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def test_the_pins_are_the_projects_own_and_complete():
    pins = sources.REQUIREMENTS.read_text().splitlines()
    assert set(pins) <= {
        line.partition(" ;")[0] for line in (ROOT / "requirements.txt").read_text().splitlines()
    }
    names = {pin.partition("==")[0] for pin in pins}
    needed = {"aiohttp", "asyncssh", "grpcio", "numpy", "prometheus-client", "protobuf"}
    needed |= {"authlib", "httpx2", "jinja2", "pydantic", "pyyaml"}
    for name in names:
        for dependency in map(Requirement, requires(name) or []):
            if not dependency.marker or dependency.marker.evaluate({"python_version": "3.11", "extra": ""}):
                needed.add(canonicalize_name(dependency.name))
    assert names == needed


@pytest.mark.parametrize(("architecture", "machine"), [("amd64", b"x86_64"), ("arm64", b"aarch64")])
def test_wheels_fit_the_base_and_not_the_controller(images, architecture, machine):
    image = images[architecture]
    files = files_of(Store(image.cache).path(image.layers[2]))
    assert files["opt/gpuwright/grpcio/__init__.py"] == b"cp312-cp312-manylinux2014_" + machine
    assert "opt/gpuwright/grpcio/extra.py" in files
    assert not [name for name in files if name.endswith("/tool")]


def test_only_the_services_are_shipped(images):
    image = images["amd64"]
    names = [
        name.removeprefix("opt/gpuwright/gpuwright/")
        for name in files_of(Store(image.cache).path(image.layers[3]))
    ]
    assert {name.partition("/")[0] for name in names} == {"__init__.py", "services", "shared"}
    assert not [name for name in names if "__pycache__" in name]


def test_the_configuration_accounts_for_every_layer(images):
    image = images["amd64"]
    config = json.loads(read(image, image.config))
    contents = [
        gzip.decompress(read(image, layer)) if layer.media_type.endswith("+gzip") else read(image, layer)
        for layer in image.layers
    ]
    assert config["rootfs"]["diff_ids"] == [digest_of(content) for content in contents]
    assert len(config["history"]) == 4
    assert {"PATH=/bin", "PYTHONPATH=/opt/gpuwright"} <= set(config["config"]["Env"])
    assert config["config"]["Cmd"] == ["python3"]


def test_many_callers_share_one_reproducible_build(registry, wheelhouse, images, tmp_path):
    base = registry.add_base()
    with ThreadPoolExecutor(4) as pool:
        (image,) = set(pool.map(lambda _: build_image(base, "amd64", wheelhouse=wheelhouse), range(4)))
    assert image.cache == tmp_path / "xdg/gpuwright/images"
    assert image.layers == images["amd64"].layers
    assert len(registry.requests) == len(set(registry.requests))


def test_a_damaged_cache_is_repaired(registry, warm_cache):
    base = registry.add_base(["amd64"], index=False)
    image = build_image(base, "amd64", cache=warm_cache)
    Store(warm_cache).path(image.layers[1]).write_bytes(b"cut")
    assert build_image(base, "amd64", cache=warm_cache) == image
    assert read(image, image.layers[1]) == BASE_LAYER


def test_the_tag_follows_the_base_and_the_shipped_sources(tmp_path, monkeypatch):
    package = shutil.copytree(
        sources.PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    tag = image_tag("python:3")
    monkeypatch.setattr(sources, "PACKAGE", package)
    (package / "controller/why.py").write_text("")
    assert image_tag("docker.io/library/python:3") == tag != image_tag("python:4")
    (package / "shared/gpu/new.py").write_text("")
    assert image_tag("python:3") != tag


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"python": None}, "does not set PYTHON_VERSION"),
        ({"python": "3.9.1"}, "has Python 3.9"),
        ({"architectures": ["s390x"]}, "not built for linux/amd64, only for s390x"),
        ({"architectures": ["arm64"], "index": False}, "is for linux/arm64"),
    ],
)
def test_an_unfit_base_names_the_setting(registry, base, message):
    with pytest.raises(
        GpuwrightError, match=f"^{registry.address}/python:3: .*{message}.*gpuwright_base_image"
    ):
        build_image(registry.add_base(**base), "amd64")


def test_a_wheelhouse_is_the_only_source(registry, wheelhouse, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse))
    partial = shutil.copytree(wheelhouse, tmp_path / "partial", ignore=shutil.ignore_patterns("aiohttp*"))
    with pytest.raises(
        GpuwrightError, match=r"no wheel of aiohttp==.* Python 3.12 on amd64.*gpuwright_wheelhouse"
    ):
        build_image(registry.add_base(), "amd64", wheelhouse=partial)


def test_the_archive_serves_containerd_and_docker(images):
    image = images["arm64"]
    path = write_archive(image, "gpuwright.local/services:1")
    files = files_of(path)
    (entry,) = json.loads(files["index.json"])["manifests"]
    (docker,) = json.loads(files["manifest.json"])
    assert (
        [entry["annotations"]["io.containerd.image.name"]]
        == docker["RepoTags"]
        == ["gpuwright.local/services:1"]
    )
    manifest = json.loads(files[f"blobs/{entry['digest'].replace(':', '/')}"])
    assert [digest_of(files[name]) for name in (docker["Config"], *docker["Layers"])] == [
        blob["digest"] for blob in (manifest["config"], *manifest["layers"])
    ]
    assert "oci-layout" in files
    assert write_archive(image, "gpuwright.local/services:1") == path != write_archive(image, "other:1")


def test_importing_the_package_loads_no_http_client():
    code = "import sys, gpuwright.controller.clients.images; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
