"""Turn an Ansible error into one line that gives the file and line, and never quotes a password."""

import re
import traceback

from ansible.errors import AnsibleError

from gpuwright.controller.config.inventory.origins import Origin
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

VAULT_ADVICE = "Pass the right password with --vault-password-file or --ask-vault-pass."


def best_parser_error(failures: list[tuple[str, BaseException, str]]) -> str:
    """Return the error of the parser that matches the file's format. Ansible tries every parser."""
    _, last, path = failures[-1]
    if path.lower().endswith((".yml", ".yaml")) and not path.endswith((".yml", ".yaml")):
        return f"{path}: Ansible reads YAML only under a lower-case extension. Rename it."
    by_parser = {message.split("'")[1]: error for message, error, _ in failures if "'" in message}
    is_yaml = path.endswith((".yml", ".yaml", ".json")) or re.search("ending in ':'|a YAML file", str(last))
    return explain(by_parser.get("yaml" if is_yaml else "ini", last), path)


def explain(error: BaseException, path: str = "") -> str:
    """Return the file, line and innermost cause, without Ansible's excerpts, which may hold passwords."""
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
    """Return the advice to add to a failed template's message, or "" if there is none."""
    if "lookup plugin 'file'" not in cause:
        return ""
    return " For a file beside the inventory, write lookup('file', inventory_dir ~ '/NAME')."


def place(path: str | None, line: int | None) -> str:
    return f"{path}{f' line {line}' * bool(line)}: " if path else ""


def where_set(values: list[object]) -> str:
    """Return a sentence that says where these values are set.

    Ansible records no place for a boolean or null.
    """
    origins = [Origin.get_tag(value) or Origin.UNKNOWN for value in values]
    places = dict.fromkeys(place(one.path, one.line_num).removesuffix(": ") for one in origins if one.path)
    return f" See {' and '.join(list(places)[:3])}." if places else ""


def _ini_line(error: BaseException) -> int | None:
    """Return the line number of an INI error. Ansible omits it, so read it from the parser's stack frame."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        state = dict(frame.f_locals)
        if frame.f_code.co_name == "_parse" and {"line", "lines"} <= state.keys():
            if "decl" in state:
                return int(state["decl"]["line"])
            return [line.strip() for line in state["lines"]].index(state["line"]) + 1
    return None
