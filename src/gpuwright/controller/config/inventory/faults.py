"""Turning Ansible's errors into one line that names the place, and never quotes a password."""

import re
import traceback

from ansible.errors import AnsibleError

from gpuwright.controller.config.inventory.origins import Origin
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

UNLOCK = "Pass the right password with --vault-password-file or --ask-vault-pass."


def most_apt(failures: list[tuple[str, BaseException, str]]) -> str:
    """Every parser has tried the file. The one that it was meant for has the useful complaint."""
    _, last, path = failures[-1]
    if path.lower().endswith((".yml", ".yaml")) and not path.endswith((".yml", ".yaml")):
        return f"{path}: Ansible reads YAML only under a lower-case extension. Rename it."
    by_parser = {message.split("'")[1]: error for message, error, _ in failures if "'" in message}
    is_yaml = path.endswith((".yml", ".yaml", ".json")) or re.search("ending in ':'|a YAML file", str(last))
    return explain(by_parser.get("yaml" if is_yaml else "ini", last), path)


def explain(error: BaseException, path: str = "") -> str:
    """The place and the innermost cause, without Ansible's excerpts of a file that may hold passwords."""
    line, message = None, ""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, InputError):
            return str(cause)
        origin = getattr(cause, "obj", None)
        path = getattr(origin, "path", None) or path
        line = getattr(origin, "line_num", None) or _ini_line(cause) or line
        if isinstance(cause, AnsibleError | OSError) or not message:
            message = str(getattr(cause, "message", cause))
        cause = cause.__cause__ or cause.__context__
    message = re.sub(r"(?s)(,| and) got:.*", ".", message)
    message = message.replace("ansible.module_utils._internal._datatag.", "")
    if line:
        message = re.sub(r"'[^' ][^'].*'", "'…'", message)
    return f"{place(path, line)}{redact(message)}"


def template_advice(cause: str) -> str:
    """Return what to add to the message of a template that fails."""
    if "lookup plugin 'file'" not in cause:
        return ""
    return " For a file beside the inventory, write lookup('file', inventory_dir ~ '/NAME')."


def place(path: str | None, line: int | None) -> str:
    return f"{path}{f' line {line}' * bool(line)}: " if path else ""


def where_set(values: list[object]) -> str:
    """A sentence with the places of these values. Ansible keeps none for a boolean or a null."""
    origins = [Origin.get_tag(value) or Origin.UNKNOWN for value in values]
    places = dict.fromkeys(place(one.path, one.line_num).removesuffix(": ") for one in origins if one.path)
    return f" See {' and '.join(list(places)[:3])}." if places else ""


def _ini_line(error: BaseException) -> int | None:
    """Ansible's INI parser leaves the line out of its errors, but its frame still holds it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        state = dict(frame.f_locals)
        if frame.f_code.co_name == "_parse" and {"line", "lines"} <= state.keys():
            if "decl" in state:
                return int(state["decl"]["line"])
            return [line.strip() for line in state["lines"]].index(state["line"]) + 1
    return None
