"""Finds a repository among a host's dnf sources, and plans our own repository file."""

import configparser
from collections.abc import Mapping
from pathlib import PurePosixPath

from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning import templates
from gpuwright.controller.planning.apt_sources import same_repository
from gpuwright.controller.planning.model import FileEdit, SigningKey
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import InputError


def find(machine: Machine, url: str) -> str | None:
    """Return the path of the file that enables this repository, if there is one."""
    architecture = machine.survey.architecture
    wanted = url.replace("$basearch", architecture)
    for path in machine.survey.dnf_sources:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string((machine.file(path) or b"").decode("utf-8-sig", "replace"))
            enabled = [one for one in parser.values() if one.getboolean("enabled", True)]
        except (configparser.Error, ValueError):
            raise InputError(
                f"{path} is not a dnf repository file. It may be a saved error page: fix or delete it."
            ) from None
        urls = [
            one.replace("$basearch", architecture)
            for each in enabled
            for one in each.get("baseurl", "").split()
        ]
        if any(same_repository(one, wanted, architecture) for one in urls):
            return path
    return None


def edits(
    machine: Machine, path: str, url: str, key_path: str, key: SigningKey, options: Mapping[str, str]
) -> list[FileEdit]:
    """Return the edits that are still needed to write our repository file and its key."""
    name = PurePosixPath(path).stem
    content = templates.render(
        machine, "dnf-repository.repo.j2", name=name, url=url, key=key_path, options=options
    )
    found = []
    if key.fingerprint not in openpgp.fingerprints(machine.file(key_path) or b""):
        found.append(FileEdit(key_path, machine.file(key_path), key))
    if machine.file(path) != content:
        found.append(FileEdit(path, machine.file(path), content, 0o600 if "@" in url else 0o644))
    return found
