"""Templates the variables of one host after another."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar
from jinja2 import TemplateError

from gpuwright.controller.config.inventory.faults import VAULT_ADVICE, place, template_advice
from gpuwright.controller.config.inventory.origins import Origin
from gpuwright.controller.config.settings import is_cluster_wide
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

_UNSET = object()
# These lookups can read any variable, and not only those that the template names.
_READ_ANY = {"vars", "varnames", "template"}


def _words(value: Any) -> Iterator[str]:
    """Yield each word in a value's templates. Every variable that they name is among them."""
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _words(item)
    elif isinstance(value, str) and ("{{" in value or "{%" in value):
        yield from re.findall(r"\w+", value)


def _sources(variables: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the variables, set or not, that a variable's value may depend on."""
    found, waiting = {}, [name]
    while waiting:
        if (word := waiting.pop()) not in found:
            found[word] = variables.get(word, _UNSET)
            waiting += _words(found[word])
    return dict(variables) if found.keys() & _READ_ANY else found


class Templates:
    """A cluster-wide setting is templated again only for a host where a variable that it names differs."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        # By name: the variables that it may depend on, and the result.
        self._last: dict[str, tuple[dict[str, Any], Any]] = {}

    def value(self, variables: Mapping[str, Any], name: str, proper: str) -> Any:
        """Return one variable's templated value. ``proper`` is the correct spelling of its name."""
        if name != proper:
            raise InputError(f"Ansible would ignore the variable {str(name)!r}. Write it as {proper}.")
        sources, value = self._last.get(name, ({name: _UNSET}, None))
        if any(variables.get(key, _UNSET) is not seen for key, seen in sources.items()):
            value = _templated(Templar(loader=self._loader, variables=dict(variables)), name, variables[name])
            if is_cluster_wide(name):
                self._last[name] = _sources(variables, name), value
        return value


def _templated(templar: Templar, name: str, written: Any) -> Any:
    secret = "pass" in name or name.endswith("private_key")
    try:
        value = plain(templar.template(written))
    except (AnsibleError, TemplateError) as error:
        cause = redact(str(getattr(error, "message", error)))
        if re.search("undecryptable|vault (secret|exception)", cause):
            cause = f"it cannot be decrypted. {VAULT_ADVICE}"
        elif secret:
            cause = "its template fails. If it is meant literally, write !unsafe before it."
        origin = Origin.get_tag(written) or Origin.UNKNOWN
        where = place(origin.path, origin.line_num)
        raise InputError(f"{name}: {where}{cause}{template_advice(cause)}") from None
    if secret and isinstance(value, list | dict):
        raise InputError(f"{name} is not a string. Put it in quotes.")
    # A value of several lines is the text of a file, and not a line of an INI inventory.
    if not secret and isinstance(value, str) and "\n" not in value and re.search(r"\s#\s", value):
        raise InputError(f"{name} has a comment in its value. Give the comment a line of its own.")
    return value.strip() if isinstance(value, str) and not secret else value


def plain(value: Any) -> Any:
    """Return the value in built-in types, without Ansible's tags and with vault strings decrypted."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return None if value is None else "".join(str(value))
