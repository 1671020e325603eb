"""Hosts in a closed network: listing what they have, and installing packages from a bundle."""

from __future__ import annotations

import glob
import os
import re
import shutil

from gpuwright.host import apt, containers, files
from gpuwright.host.system import Failure, Json, must, run, tail

_TRUSTED = ("/etc/apt/trusted.gpg", "/etc/apt/trusted.gpg.d/*.gpg", "/etc/apt/trusted.gpg.d/*.asc")
# The fields that apt uses to resolve dependencies.
_FIELDS = (
    "Package Status Version Architecture Multi-Arch Essential Provides Pre-Depends Depends Conflicts Breaks"
)


def stock(survey: Json) -> Json:
    """Return the names of all installed packages, and of all images in the surveyed runtimes."""
    runtimes = [{**survey[kind], "kind": kind} for kind in ("docker", "containerd") if survey[kind]]
    rows = run(["dpkg-query", "-W", "-f", "${db:Status-Status} ${Package}\n"]).out
    return {
        "packages": re.findall(r"(?m)^installed (\S+)", rows),
        "images": {runtime["kind"]: containers.all_images(runtime) for runtime in runtimes},
    }


def describe_apt(request: Json) -> Json:
    """Return what apt on another machine needs to resolve packages as this host would."""
    layout = "".join(f"{name}: ${{{name}}}\n" for name in _FIELDS.split())
    sources = {path: files.read(path) or b"" for path in apt.source_files()}
    named = [path for content in sources.values() for path in apt.keyrings(content)]
    keys = [path for pattern in _TRUSTED for path in glob.glob(pattern)] + named
    return {
        "architecture": must(["dpkg", "--print-architecture"]).strip(),
        "status": re.sub(r"(?m)^[\w-]+: \n", "", must(["dpkg-query", "-W", "-f", layout + "\n"])),
        "sources": {path: files.encode(content) for path, content in sources.items()},
        "keys": {path: files.encode(files.read(path)) for path in sorted(keys) if os.path.isfile(path)},
    }


def install(request: Json) -> Json:
    """Install from the uploaded repositories only. apt checks their signatures and checksums."""

    with files.scratch(dir=os.path.dirname(request["path"])) as folder:
        try:
            _unpack(request["path"], folder)
        finally:
            files.discard(request["path"])
        options = _load_repositories(folder, request["repositories"], request["architecture"])
        wanted = {**request, "options": options}
        if request["replacing"]:
            _check_removals(apt.rehearse(wanted)["removed"], request["removable"])
        return apt.install(wanted)


def _check_removals(removed: list[str], removable: list[str]) -> None:
    others = [name for name in removed if name not in removable]
    if others:
        raise Failure(
            f"the bundle's packages would remove {', '.join(others[:8])}, so they are not installed."
        )


def _unpack(archive: str, folder: str) -> None:
    """Extract the contents of the archive's files into ``folder``, without links, owners or modes."""
    import tarfile  # Imported here, so that it does not slow down every survey.

    with tarfile.open(archive) as tar:
        for member in tar:
            path, source = os.path.normpath(os.path.join(folder, member.name)), tar.extractfile(member)
            if source is None or not path.startswith(folder + os.sep):
                raise Failure(f"the uploaded package archive has an invalid entry: {member.name}.")
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                shutil.copyfileobj(source, file)


def _load_repositories(folder: str, repositories: list[Json], architecture: str) -> list[str]:
    """Read the repositories into separate package lists, and return the apt options that use those lists.

    The sources use copy:. With file:, apt would mistake an uncompressed index for the compressed one that
    the Release file lists.
    """
    with open(f"{folder}/sources.list", "w") as file:
        for number, one in enumerate(repositories):
            keys = [f"{folder}/{number}.gpg"] if one["own_key"] else one["signed_by"]
            options = f"arch={architecture} target=Packages" + (
                f" signed-by={','.join(keys)}" if keys else ""
            )
            file.write(
                f"deb [{options}] copy:{folder}/{number} {one['suite']} {' '.join(one['components'])}\n"
            )
    for name in ("lists", "archives"):
        os.makedirs(f"{folder}/{name}/partial")
    settings = {
        "Dir::Etc::sourcelist": f"{folder}/sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": f"{folder}/lists",
        "Dir::Cache::archives": f"{folder}/archives",
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
        "APT::Sandbox::User": "root",
        "APT::Get::AllowUnauthenticated": "false",
        "Acquire::AllowInsecureRepositories": "false",
        "Acquire::By-Hash": "no",
        # A security archive's Release file expires after a week, and a bundle may be older than that.
        "Acquire::Check-Valid-Until": "false",
    }
    words = [word for name, value in settings.items() for word in ("-o", f"{name}={value}")]
    result = run(["apt-get", "update", "-qq", "-o", "APT::Update::Error-Mode=any", *words], timeout=600)
    if result.code != 0:
        advice = apt.signature_advice(result.text)
        raise Failure(f"apt does not trust the bundle's packages:\n{tail(result.text, 5)}{advice}")
    return words
