"""What programs can be written against. `python -m tests.unit.released.interface` prints it."""

import inspect

import typer

import gpuwright
from gpuwright.cli.main import app
from gpuwright.lab import Lab
from gpuwright.plan import steps
from gpuwright.settings import PREFIX, Settings
from tests.manual import ROOT


def _commands(command, words):
    yield words
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{words} {name}")


def _members(kind):
    for name, member in vars(kind).items():
        if name == "__init__" or not name.startswith("_"):
            yield f"{kind.__name__}.{name}"
            parameters = list(inspect.signature(member).parameters)[1:] if inspect.isfunction(member) else ()
            yield from (f"{kind.__name__}.{name}({parameter})" for parameter in parameters)


def names():
    files = ("playbooks/*.yml", "deploy_scripts/*.py", "roles/*")
    return sorted(
        {
            *_commands(typer.main.get_command(app), "gpuwright"),
            *(f"{PREFIX}{name}" for name in Settings.model_fields),
            *(f"step {name}" for name in steps.STEPS),
            *(f"gpuwright.{name}" for name in gpuwright.__all__),
            *_members(gpuwright.Site),
            *_members(Lab),
            *(str(path.relative_to(ROOT)) for pattern in files for path in ROOT.glob(pattern)),
        }
    )


if __name__ == "__main__":
    print(*names(), sep="\n")
