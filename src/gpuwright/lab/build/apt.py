"""Debian packages, and signed repositories of them."""

import contextlib
import email.utils
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuwright.lab.system import run, write

_OWNER = "gpuwright lab <packages@lab.test>"


@contextlib.contextmanager
def package(folder: Path, name: str, version: str, architecture: str, depends: str = "") -> Iterator[Path]:
    """Yield a directory for the package's files, and then build the package into ``folder``."""
    fields = {"Package": name, "Version": version, "Architecture": architecture, "Depends": depends}
    fields |= {"Maintainer": _OWNER, "Description": f"The lab's {name}"}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        write(tree / "DEBIAN/control", "".join(f"{key}: {value}\n" for key, value in fields.items() if value))
        yield tree
        # Uncompressed, since it never leaves this machine and every host must unpack it.
        deb = folder / f"{name}_{version}_{architecture}.deb"
        run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, deb)


def simple_package(
    folder: Path, name: str, version: str, architecture: str, depends: str, files: dict[str, bytes]
) -> None:
    with package(folder, name, version, architecture, depends) as tree:
        for path, data in files.items():
            write(tree / path, "", 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)
            (tree / path).write_bytes(data)


def publish(folders: list[Path], key: Path, expired_key: Path | None = None) -> str:
    """Index and sign each folder. Write the public key to ``key``, and return its fingerprint.

    The key expired in 2021 and was then extended. ``expired_key`` gets the copy from before that.
    """
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--pinentry-mode=loopback", "--passphrase=")
        try:
            run(
                *gpg,
                "--faked-system-time=20200101T000000",
                "--quick-generate-key",
                _OWNER,
                "rsa3072",
                "sign",
                "1y",
            )
            listing = run(*gpg, "--with-colons", "--list-keys").stdout.splitlines()
            fingerprint = next(line.split(":")[9] for line in listing if line.startswith("fpr:"))
            if expired_key:
                run(*gpg, "--armor", "--output", expired_key, "--export")
            run(*gpg, "--faked-system-time=20210601T000000", "--quick-set-expire", fingerprint, "never")
            run(*gpg, "--armor", "--output", key, "--export")
            for folder in folders:
                signed = ("--digest-algo=SHA512", "--output", folder / "InRelease", "--clearsign")
                run(*gpg, *signed, stdin=_index(folder).encode())
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent", check=False)
    return fingerprint


def _index(folder: Path) -> str:
    """Write the package lists of a flat repository or of a suite under dists/. Return the Release text."""
    is_suite = folder.parent.name == "dists"
    root = folder.parents[1] if is_suite else folder
    release = f"Origin: gpuwright lab\nDate: {email.utils.formatdate(usegmt=True)}\nSHA256:\n"
    for part in sorted(folder.glob("*/binary-*")) if is_suite else [folder]:
        entries = [
            f"{run('dpkg-deb', '--field', deb).stdout}Filename: ./{deb.relative_to(root)}\n"
            f"Size: {deb.stat().st_size}\nSHA256: {_sha256(deb)}\n"
            for deb in sorted(part.glob("*.deb"))
        ]
        index = part / "Packages"
        write(index, "\n".join(entries))
        release += f" {_sha256(index)} {index.stat().st_size} {index.relative_to(folder)}\n"
    return f"Codename: {folder.name}\n{release}" if is_suite else release


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
