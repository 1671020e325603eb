"""Conversion of the commands' options into the keys of a workspace or a job."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpuwright.controller.formats import textfile
from gpuwright.shared import guest, public_keys
from gpuwright.shared.errors import InputError
from gpuwright.shared.jobs.request import JobRequest
from gpuwright.shared.setting import first_problem
from gpuwright.shared.workspaces.pod_keys import PodKeys
from gpuwright.shared.workspaces.workspace_settings import (
    NoProfileError,
    Profile,
    Workspace,
    with_profile,
    workspace_name,
)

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


def keys_in(options: Mapping[str, Any], model: type[PodKeys] = Workspace) -> dict[str, Any]:
    """Return the keys of the model, and the profile, for which an option was given."""
    given = {key: options.get(_OPTIONS.get(key, key)) for key in (*model.model_fields, "profile")}
    orion = {key: options[option] for key, option in _ORION.items() if options.get(option) is not None}
    given |= {
        "env": dict(map(guest.variable, options["env"] or ())),
        "orion": orion,
        **({"keys": keys(options["key"])} if options.get("key") else {}),
    }
    return {key: value for key, value in given.items() if value not in (None, [], {})}


def spec(
    options: Mapping[str, Any], profiles: Mapping[str, Profile] | None = None, before: Workspace | None = None
) -> Workspace:
    """Return a new workspace's keys, or those of ``before`` with the options' changes."""
    with _naming_options():
        given = with_profile(keys_in(options), profiles or {})
        return before.changed(given) if before else Workspace(**given)


def job(options: Mapping[str, Any], profiles: Mapping[str, Profile]) -> JobRequest:
    with _naming_options():
        return JobRequest.with_profile({"command": (), **keys_in(options, JobRequest)}, profiles)


@contextmanager
def _naming_options() -> Iterator[None]:
    """Turn a fault in the keys into an error that names the option."""
    try:
        yield
    except ValidationError as error:
        place, cause = first_problem(error)
        key = place[-1] if place[:1] == ["orion"] else next(iter(place), None)
        option = f"--{_OPTIONS.get(key, key).replace('_', '-')}: " if key and key != "command" else ""
        cause = cause.replace("needs keys", "needs --key FILE or --user NAME")
        raise InputError(f"{option}{cause}." if option else f"{cause[0].upper()}{cause[1:]}.") from None
    except NoProfileError as error:
        raise InputError(f"--profile: {error}.") from None
