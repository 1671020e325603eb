"""The type of a setting that holds a command to run on the controller."""

import json
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator


def _as_arguments(value: Any) -> Any:
    """Return the arguments from a list, or from one line split by shell rules. No shell runs them."""
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.lstrip().startswith("[") else shlex.split(value)
        except (ValueError, RecursionError):
            raise ValueError('expected a list of arguments, such as ["power", "on", "{host}"]') from None
    if not isinstance(value, list | tuple):
        return value
    if any(isinstance(word, bool | dict) for word in value):
        raise ValueError("put each argument in quotes: YAML reads on, off and {host} as something else")
    return [str(word) if isinstance(word, int) else word for word in value]


def _without_operators(words: tuple[str, ...]) -> tuple[str, ...]:
    if operators := {"&&", "||", "|", ";", ">"}.intersection(words):
        raise ValueError(f"no shell runs it, so {min(operators)} would be an argument. Put it in a script")
    return words


Command = Annotated[tuple[str, ...], BeforeValidator(_as_arguments), AfterValidator(_without_operators)]
