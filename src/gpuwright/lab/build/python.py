"""Layers that hold a Python or its libraries, and the wheels for gpuwright's own image."""

import os
import platform
import re
import shutil
import tarfile
from pathlib import Path

from gpuwright.controller.clients.images.wheels import MACHINES, Target
from gpuwright.controller.formats.oci.sources import REQUIREMENTS
from gpuwright.lab.build import conda, oci
from gpuwright.lab.build.cache import Cache
from gpuwright.lab.system import run
from gpuwright.shared import pins

BASE_VERSION = pins.BASE_IMAGE.rpartition(":")[2].partition("-")[0]
# The gateway's pyzmq has no wheel for a later Python.
JUPYTER_VERSION = pins.LAB_JUPYTER_PYTHON

_UNUSED = (
    *("conda-meta", "include", "man", "share", "compiler_compat", "*-conda*-linux-gnu", "bin/*-conda*"),
    *("lib/*.a", "lib/t[ck]*", "lib/lib[at]san*", "lib/python3*/idlelib", "lib/python3*/config-*"),
    "lib/python3*/site-packages/tensorflow/include",
    "lib/python3*/site-packages/clang",
)


def interpreter(cache: Cache, version: str, prefix: str) -> oci.Layer:
    """Return a layer with Python installed at ``prefix``."""
    source = conda.python(cache, version)

    def fill(stage: Path) -> None:
        target = stage / prefix.lstrip("/")
        shutil.copytree(source, target, symlinks=True)
        _trim(target, prefix)
        library = next(target.glob("lib/python3*/os.py")).parent
        run(source / "bin/python", "-I", "-m", "compileall", "-q", "-x", "/tests?/", library)

    return oci.layer(cache, f"python-{version}-{Path(prefix).name}", (source.name, prefix), fill)


def libraries(cache: Cache, name: str, prefix: str, *requirements: str) -> oci.Layer:
    """Return a layer of packages from PyPI, for the Jupyter images' Python at ``prefix``."""
    source = conda.python(cache, JUPYTER_VERSION)

    def fill(stage: Path) -> None:
        target = stage / prefix.lstrip("/")
        _pip(source, "install", "--ignore-installed", "--prefix", target, *requirements)
        _trim(target, prefix, keep="share")

    return oci.layer(cache, name, (source.name, prefix, requirements), fill)


def wheelhouse(cache: Cache) -> Path:
    """Return a directory of the wheels that gpuwright adds to the base image."""
    requirements = REQUIREMENTS
    source = conda.python(cache, BASE_VERSION)
    architecture = next(name for name, machine in MACHINES.items() if machine == platform.machine())
    # Ask for the platforms that the image build accepts. This machine's newest wheels would be refused.
    flags = ["--only-binary=:all:", *(f"--platform={one}" for one in Target("", architecture).platforms())]
    return cache.get(
        "wheels",
        (source.name, requirements.read_text(), flags),
        lambda target: _pip(source, "download", *flags, "-r", requirements, "-d", target),
    )


def gateway_source(cache: Cache) -> Path:
    """Return the ``etc`` of Enterprise Gateway's source distribution, with the launchers its wheel lacks."""
    source = conda.python(cache, JUPYTER_VERSION)
    project = "jupyter-enterprise-gateway"

    def build(target: Path) -> None:
        requirement = f"{project}=={pins.GATEWAY_VERSION}"
        _pip(source, "download", "--no-deps", "--no-binary", project, "-d", target, requirement)
        archive = next(filter(tarfile.is_tarfile, target.iterdir()))
        run("tar", "--no-same-owner", "--strip-components=1", "-xf", archive, "-C", target)

    return cache.get("gateway-source", pins.GATEWAY_VERSION, build) / "etc"


def _pip(python: Path, *arguments: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    run(python / "bin/python", "-s", "-m", "pip", "--no-input", *arguments, env=environment)


def _trim(target: Path, prefix: str, keep: str = "") -> None:
    """Drop what no test needs, and point scripts at the Python's place in the image."""
    for pattern in _UNUSED:
        if pattern != keep:
            run("rm", "-rf", *target.glob(pattern))
    large = ("bin/python3.*", "lib/*.so*", "lib/python3*/site-packages/tensorflow/libtensorflow_*.so*")
    for path in (path for pattern in large for path in target.glob(pattern)):
        if path.lstat().st_size > 5_000_000:
            run("strip", "--strip-unneeded", path)
    # Where the path is long, pip and conda start Python through a shell instead.
    shebang = re.compile(rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)\n")
    for script in target.glob("bin/*"):
        if not script.is_symlink() and shebang.match(text := script.read_bytes()):
            script.write_bytes(shebang.sub(f"#!{prefix}/bin/python\n".encode(), text))
