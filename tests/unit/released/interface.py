"""The names that programs can be written against, one on a line."""

import dataclasses
import enum
import inspect
import typing

import pydantic
import typer

import gpuwright
from gpuwright import lab
from gpuwright.cli import kubectl_plugin
from gpuwright.cli.main import app
from gpuwright.controller.config.settings import PREFIX, Settings
from gpuwright.controller.steps import catalog
from gpuwright.engine import deploys
from tests.manual import ROOT

# What docs/python.md promises of the results. A dot leads into the items of a list.
RESULT_FIELDS = {
    "Plan": "changes notes notes.text notes.host notes.step as_json",
    "Change": "step host summary diff disruption cautions as_json",
    "Outcome": "changes checks ok",
    "Check": "name host status simulated detail layer",
    "Finding": "check host severity evidence fix",
    "NodeUsage": "name address unit_mib total booked unplaced cards cards.index cards.uuid cards.model "
    "cards.total cards.booked cards.free cards.healthy cards.pods",
}


def _commands(command, words):
    yield words
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"{words} argument {position}" for position in range(1, len(arguments) + 1))
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    # To require fewer than a release did is no break.
    required = sum(one.required for one in command.params)
    yield from (f"{words} requires {count}" for count in range(required, max(required, 2) + 1))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{words} {name}")


def _parameters(title, function):
    """Each way to pass each parameter, and which ones a call must give."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters, 1):
        yield f"{title}({one.name})"
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            yield f"{title}({one.name}) at {position}"
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    yield f"{title} requires ({', '.join(one.name for one in named if one.default is one.empty)})"


def _members(kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{kind.__name__}.{one.name} = {one.value}" for one in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield from (f"{kind.__name__}.{one.name}" for one in dataclasses.fields(kind))
    for name, member in vars(kind).items():
        if name == "__init__" or not name.startswith("_"):
            yield f"{kind.__name__}.{name}"
            if inspect.isfunction(member):
                yield from _parameters(f"{kind.__name__}.{name}", member)


def _has_field(kind, path):
    name, _, rest = path.partition(".")
    types = typing.get_type_hints(kind)
    if rest:
        return name in types and _has_field(typing.get_args(types[name])[0], rest)
    return name in types or hasattr(kind, name)


def _settings(model, prefix):
    """Settings, and the keys inside those that hold mappings."""
    for name, field in model.model_fields.items():
        yield prefix + name
        kinds = [field.annotation]
        for kind in kinds:
            kinds += typing.get_args(kind)
            if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
                yield from _settings(kind, f"{prefix}{name}.")
            elif typing.get_origin(kind) is typing.Literal:
                yield from (f"{prefix}{name} = {value}" for value in typing.get_args(kind))


def _python():
    yield from (f"gpuwright.{name}" for name in gpuwright.__all__ if hasattr(gpuwright, name))
    yield from _members(gpuwright.Site)
    for name, paths in RESULT_FIELDS.items():
        yield from (f"{name}.{path}" for path in paths.split() if _has_field(getattr(gpuwright, name), path))
    for name in ("InputError", "UnreachableError"):
        yield from (f"{name} is a {base.__name__}" for base in getattr(gpuwright, name).__mro__[1:-2])
    for name in lab.__all__:
        yield f"gpuwright.lab.{name}"
        yield from _members(getattr(lab, name))
    for name in ("site", "step", "rollback", "remove"):
        if hasattr(deploys, name):
            yield from _parameters(f"deploys.{name}", getattr(deploys, name))


def names():
    files = ("playbooks/*.yml", "deploy_scripts/*.py", "roles/*")
    return {
        *_commands(typer.main.get_command(app), "gpuwright"),
        *_commands(typer.main.get_command(kubectl_plugin.app), "kubectl-inspect-gpushare"),
        *_settings(Settings, PREFIX),
        *(f"step {step.name}" for step in catalog.STEPS),
        *_python(),
        *(str(path.relative_to(ROOT)) for pattern in files for path in ROOT.glob(pattern)),
    }
