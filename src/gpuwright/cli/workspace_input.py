"""Conversion of the options of `workspace create` into a workspace's settings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpuwright.controller.config.settings import first_problem
from gpuwright.controller.formats import textfile
from gpuwright.shared import public_keys
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces.workspace_settings import Workspace, workspace_name

_ORION = {"memory_mb": "orion_mem", "ratio": "orion_ratio", "mode": "orion_mode"}
_OPTIONS = {"keys": "key", "kernels": "kernel", **_ORION}


def name(given: str) -> str:
    try:
        return workspace_name(given.strip())
    except ValueError as error:
        raise InputError(f"{given[:80]!r} cannot be a workspace's name: {error}.") from None


def keys(files: Sequence[Path]) -> list[str]:
    found = []
    for path in files:
        try:
            own = public_keys.parse(textfile.read(path, public_keys.MAX_BYTES))
        except ValueError as error:
            raise InputError(f"{path}: {error}.") from None
        if not own:
            raise InputError(f"{path} holds no key.")
        found += own
    return list(dict.fromkeys(found))


def identities(files: Sequence[Path]) -> tuple[str, ...]:
    """Return the paths of the private keys that are stored next to these public keys."""
    beside = [path.absolute().with_suffix("") for path in files if path.suffix == ".pub"]
    return tuple(str(path) for path in beside if path.is_file())


def _variable(given: str) -> tuple[str, str]:
    """Parse NAME=VALUE. A bare NAME takes this shell's value, which keeps a secret off the command line."""
    variable, has_value, value = given.partition("=")
    if not has_value and variable not in os.environ:
        raise InputError(f"--env: there is no '=' in {variable[:40]!r}, and this shell has no such variable.")
    return variable, value if has_value else os.environ[variable]


def spec(options: Mapping[str, Any]) -> Workspace:
    given = {key: options.get(_OPTIONS.get(key, key)) for key in Workspace.model_fields}
    orion = {key: options[option] for key, option in _ORION.items() if options[option] is not None}
    given |= {
        "keys": keys(options["key"]) if options["key"] else None,
        "env": dict(map(_variable, options["env"] or ())) or None,
        "kernels": options["kernel"] or None,
        "orion": orion or None,
    }
    try:
        return Workspace(**given)
    except ValidationError as error:
        place, cause = first_problem(error)
        key = place[-1] if place[:1] == ["orion"] else next(iter(place), None)
        option = f"--{_OPTIONS.get(key, key).replace('_', '-')}: " if key else ""
        cause = cause.replace("needs keys", "needs --key FILE")
        raise InputError(f"{option}{cause}." if option else f"{cause[0].upper()}{cause[1:]}.") from None
