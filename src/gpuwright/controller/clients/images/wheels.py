"""The services' dependencies, as wheels for the base image's Python rather than the controller's."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwright.controller.formats.oci.route import DIRECT, Route
from gpuwright.controller.formats.oci.sources import REQUIREMENTS
from gpuwright.shared.errors import GpuwrightError, InputError

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}

# A base image's metadata does not give its glibc version. Assume that of Debian 10 and RHEL 8.
_GLIBC_MINOR = 28


@dataclass(frozen=True)
class Target:
    python: str
    architecture: str
    musl: bool = False

    def platforms(self) -> list[str]:
        if self.musl:
            families = ["musllinux_1_2", "musllinux_1_1"]
        else:
            families = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 16, -1)), "manylinux2014"]
        return [f"{family}_{MACHINES[self.architecture]}" for family in families]

    def __str__(self) -> str:
        return f"Python {self.python} on {self.architecture}{' with musl' if self.musl else ''}"


def wheel_files(target: Target, wheelhouse: Path | None, route: Route = DIRECT) -> dict[str, bytes]:
    """Download the pinned wheels and return their files, by path below site-packages."""
    files: dict[str, bytes] = {}
    with tempfile.TemporaryDirectory(prefix="gpuwright-wheels-") as directory:
        _download(target, wheelhouse, route, directory)
        for wheel in sorted(Path(directory).glob("*.whl")):
            files |= _unpack(wheel)
    return files


def _download(target: Target, wheelhouse: Path | None, route: Route, directory: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check", "--no-input"]
    command += [
        "--only-binary=:all:",
        "--no-deps",
        "--implementation=cp",
        f"--python-version={target.python}",
    ]
    command += [f"--platform={platform}" for platform in target.platforms()]
    command += [f"--requirement={REQUIREMENTS}", f"--dest={directory}"]
    # Passed as variables, because options would show their credentials in the process list.
    urls = {"PIP_INDEX_URL": route.wheel_index, "PIP_PROXY": route.wheel_proxy}
    if route.wheel_proxy:  # Some versions of pip let these override their own setting.
        urls |= dict.fromkeys(("http_proxy", "https_proxy"), route.wheel_proxy)
    environment = dict(os.environ) | {name: url for name, url in urls.items() if url}
    if wheelhouse:
        if not wheelhouse.is_dir():
            raise InputError(f"{wheelhouse}: not a directory. Check gpuwright_wheelhouse.")
        # --no-index alone would leave the find-links of pip's own configuration in force.
        command += ["--isolated", "--no-index", f"--find-links={wheelhouse.resolve()}"]
        environment["PIP_CONFIG_FILE"] = os.devnull
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise GpuwrightError(_failure(done.stderr, target, wheelhouse))


def _failure(log: str, target: Target, wheelhouse: Path | None) -> str:
    if "No module named pip" in log:
        return f"Building the image needs pip. Install it with `{sys.executable} -m ensurepip`."
    if missing := re.search(r"No matching distribution found for (\S+)", log):
        if wheelhouse:
            return (
                f"{wheelhouse} has no wheel of {missing[1]} for {target}. Add it, or change "
                f"gpuwright_wheelhouse; {REQUIREMENTS} lists all that it must hold."
            )
        cause = "pip cannot reach its index" if "Retrying" in log else "pip's index has none"
        return (
            f"No wheel of {missing[1]} for {target}: {cause}. Check pip's configuration, "
            "gpuwright_wheel_index and gpuwright_wheel_proxy, set "
            "gpuwright_wheelhouse to a directory of wheels, or change gpuwright_base_image."
        )
    last = re.sub(r"//[^/\s]*@", "//", log.strip().rpartition("\n")[2]).rstrip(".")
    return f"pip could not get the wheels for {target}: {last}. Check pip, or gpuwright_wheelhouse."


def _unpack(wheel: Path) -> dict[str, bytes]:
    files = {}
    try:
        with zipfile.ZipFile(wheel) as archive:
            for entry in archive.infolist():
                path = PurePosixPath(entry.filename)
                if path.is_absolute() or ".." in path.parts:
                    raise zipfile.BadZipFile("it has a path outside itself")
                parts = path.parts
                if parts and parts[0].endswith(".data"):
                    # Scripts and headers are of no use in the image.
                    parts = parts[2:] if parts[1:2] in (("purelib",), ("platlib",)) else ()
                if parts and not entry.is_dir():
                    files["/".join(parts)] = archive.read(entry)
    except zipfile.BadZipFile as error:
        raise GpuwrightError(
            f"{wheel.name}: not a valid wheel: {error}. Replace it in gpuwright_wheelhouse or in pip's index."
        ) from None
    return files
