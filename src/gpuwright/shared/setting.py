"""Declaring one setting."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator


def setting(default: Any, description: str, *steps: str, cluster: bool = False, **limits: Any) -> Any:
    """Declare a setting.

    ``steps`` are the steps that read it (none means all). ``cluster`` means that it has one value for the
    whole inventory.
    """
    extra: dict[str, Any] = {"steps": list(steps), "cluster": cluster}
    return Field(default, description=description, json_schema_extra=extra, **limits)


class Keys(BaseModel):
    """A nested setting. As with a flat one, an empty key has its default, and an unknown one is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise ValueError(f"expected a mapping with keys such as {', '.join(list(cls.model_fields)[:3])}")
        for key in (str(key) for key in given if key not in cls.model_fields):
            nearest = difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0.5)
            hint = f"the nearest is {nearest[0]}" if nearest else f"there are {', '.join(cls.model_fields)}"
            raise ValueError(f"there is no key {key[:40]!r}; {hint}")
        trimmed = {key: value.strip() if isinstance(value, str) else value for key, value in given.items()}
        return {key: value for key, value in trimmed.items() if value not in (None, "")}


def problems(error: ValidationError) -> list[tuple[list[str], str]]:
    """Return the keys that lead to each bad value, and what is wrong with it."""
    found: dict[tuple[str, ...], str] = {}
    for problem in error.errors():
        cause = problem["msg"].removeprefix("Value error, ")
        keys = [key[:64] for key in problem["loc"] if isinstance(key, str) and key != "[key]"]
        place = tuple(key if key.isprintable() else repr(key) for key in keys)
        found.setdefault(place, cause[0].lower() + cause[1:])
    return [(list(place), cause) for place, cause in found.items()]


def first_problem(error: ValidationError) -> tuple[list[str], str]:
    """Return the keys that lead to the first bad value, and what is wrong with it."""
    return problems(error)[0]
