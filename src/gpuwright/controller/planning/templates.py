"""Renders the files that only gpuwright writes, from its own Jinja2 templates or from the operator's."""

import functools
import traceback
from pathlib import Path

import jinja2

from gpuwright.controller.formats import textfile
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

_BUILT_IN = Path(__file__).with_name("builtin_templates")
_MAX_BYTES = 1 << 16


def names() -> list[str]:
    return sorted(path.name for path in _BUILT_IN.glob("*.j2"))


def render(machine: Machine, template: str, **variables: object) -> bytes:
    """Return a file for a host. Every template also gets ``host``, ``os`` and ``architecture``."""
    folder, survey = machine.settings.templates, machine.survey
    facts = {"host": machine.name, "os": survey.os, "architecture": survey.architecture}
    environment = _environment(_own_templates(folder) if folder else ())
    try:
        return environment.get_template(template).render(**facts, **variables).encode()
    except Exception as error:  # An expression in a template can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [one.lineno for one in frames if one.filename in ("<template>", "<unknown>")]
        place = f"{Path(folder or _BUILT_IN, template)}{f' line {lines[0]}' if lines else ''}"
        cause = f"there is no template {error}" if isinstance(error, jinja2.TemplateNotFound) else str(error)
        raise InputError(f"{place}: {redact(cause).rstrip('.')}.") from None


def _own_templates(folder: str) -> tuple[tuple[str, str], ...]:
    """Return the name and text of each of the operator's templates."""
    path = Path(folder).expanduser()
    try:
        found = sorted(one.name for one in path.iterdir() if not one.name.startswith("."))
    except OSError as error:
        raise InputError(f"gpuwright_templates: cannot read the folder {path}: {error.strerror}.") from None
    # Other files, such as a README or an editor's backup, may be in the same folder.
    for name in found:
        if name not in names() and (name.endswith(".j2") or f"{name}.j2" in names()):
            raise InputError(
                f"gpuwright_templates: {path / name} replaces no template. "
                f"The names are: {', '.join(names())}."
            )
    return tuple((name, textfile.read(path / name, _MAX_BYTES)) for name in found if name in names())


@functools.lru_cache(maxsize=16)
def _environment(own: tuple[tuple[str, str], ...]) -> jinja2.Environment:
    built_in = jinja2.FileSystemLoader(_BUILT_IN)
    loaders = [jinja2.DictLoader(dict(own)), built_in, jinja2.PrefixLoader({"builtin": built_in})]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
