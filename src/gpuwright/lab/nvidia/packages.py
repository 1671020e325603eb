"""The driver's package, and a signed apt repository of the toolkit in NVIDIA's layout."""

import email.utils
import hashlib
import tempfile
from pathlib import Path

from gpuwright import pins
from gpuwright.lab.build import debian
from gpuwright.lab.build.cache import Cache, contents
from gpuwright.lab.system import DATA, render, run, write

DRIVER_VERSION = "550.163.01"
TOOLKIT_VERSIONS = ("1.17.8-1", pins.TOOLKIT_VERSION)


def driver(cache: Cache) -> Path:
    """The .deb that GPU hosts start with."""
    root = debian.rootfs(cache)
    files = {
        "usr/bin/nvidia-smi": render("nvidia/nvidia-smi"),
        "usr/lib/nvidia-simulated/smi.awk": render("nvidia/smi.awk"),
        "usr/lib/nvidia-simulated/make-nodes": render("nvidia/make-nodes"),
        "usr/lib/nvidia-simulated/use-card": render("nvidia/use-card"),
        "usr/lib/systemd/system/nvidia-devices.service": render("nvidia/nvidia-devices.service"),
        "DEBIAN/postinst": render("nvidia/postinst"),
    }

    def build(target: Path) -> None:
        busybox = {"usr/lib/nvidia-simulated/busybox": (root / "usr/bin/busybox").read_bytes()}
        everything = busybox | {name: text.encode() for name, text in files.items()}
        _package(target, "nvidia-driver", f"{DRIVER_VERSION}-1", debian.architecture(root), "", everything)

    return next(cache.get("driver", (root.name, files), build).glob("*.deb"))


def repository(cache: Cache) -> Path:
    """The directory to serve. Its file ``fingerprint`` names the key, whose secret half is thrown away."""
    architecture = debian.architecture(debian.rootfs(cache))
    inject = Path(__file__).with_name("inject.py").read_bytes()

    def build(target: Path) -> None:
        flat = target / "stable/deb" / architecture
        flat.mkdir(parents=True)
        entries = []
        for version in TOOLKIT_VERSIONS:
            wrapper = render("nvidia/nvidia-container-runtime", version=version.partition("-")[0])
            runtime = {
                "usr/bin/nvidia-container-runtime": wrapper.encode(),
                "usr/lib/nvidia-container-toolkit/inject.py": inject,
            }
            parts = f"libnvidia-container-tools (= {version}), nvidia-container-toolkit-base (= {version})"
            for name, depends, files in (
                ("libnvidia-container1", "", {}),
                ("libnvidia-container-tools", f"libnvidia-container1 (>= {version})", {}),
                ("nvidia-container-toolkit-base", "", runtime),
                ("nvidia-container-toolkit", parts, {}),
            ):
                entries.append(_package(flat, name, version, architecture, depends, files))
        toolkit = "nvidia-container-toolkit (>= 1.14.0)"
        entries.append(_package(flat, "nvidia-docker2", pins.NVIDIA_DOCKER2_VERSION, "all", toolkit, {}))
        write(flat / "Packages", "\n".join(entries))
        index = (flat / "Packages").read_bytes()
        release = (
            f"Origin: gpuwright lab\nDate: {email.utils.formatdate(usegmt=True)}\n"
            f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
        )
        _sign(release, flat / "InRelease", target)

    inputs = (architecture, TOOLKIT_VERSIONS, pins.NVIDIA_DOCKER2_VERSION, inject, contents(DATA / "nvidia"))
    return cache.get("repository", inputs, build)


def _package(
    target: Path, name: str, version: str, architecture: str, depends: str, files: dict[str, bytes]
) -> str:
    """Build a .deb, and return its entry for the index."""
    fields = {
        "Package": name,
        "Version": version,
        "Architecture": architecture,
        "Depends": depends,
        "Maintainer": "gpuwright lab <packages@lab.test>",
        "Description": f"Simulated {name}",
    }
    control = "".join(f"{field}: {value}\n" for field, value in fields.items() if value)
    deb = target / f"{name}_{version}_{architecture}.deb"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        write(tree / "DEBIAN/control", control)
        for path, data in files.items():
            write(tree / path, "", 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)
            (tree / path).write_bytes(data)
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, deb)
    data = deb.read_bytes()
    return f"{control}Filename: ./{deb.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"


def _sign(release: str, signed: Path, base: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--pinentry-mode=loopback", "--passphrase=")
        try:
            run(*gpg, "--quick-generate-key", "gpuwright lab <packages@lab.test>", "rsa3072", "sign", "never")
            run(*gpg, "--armor", "--output", base / "gpgkey", "--export")
            run(*gpg, "--digest-algo=SHA512", "--output", signed, "--clearsign", stdin=release.encode())
            listing = run(*gpg, "--with-colons", "--list-keys").stdout.splitlines()
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent", check=False)
    write(base / "fingerprint", next(line.split(":")[9] for line in listing if line.startswith("fpr:")))
