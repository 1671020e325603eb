import ast
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gpuwright
from gpuwright.controller.clients import remote
from tests.manual import ROOT

HOST = ROOT / "src/gpuwright/host"
NEWER_THAN_3_8 = {"graphlib", "tomllib", "zoneinfo"}


def imports(tree):
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


@pytest.mark.parametrize("name", sorted(path.stem for path in HOST.glob("[!_]*.py")))
def test_host_code_needs_only_python_3_8_and_other_host_code(name):
    assert f"gpuwright.host.{name}" in dict(remote._sources())
    tree = ast.parse((HOST / f"{name}.py").read_text(), feature_version=(3, 8))
    for parts in (imported.split(".") for imported in imports(tree)):
        assert parts[0] in sys.stdlib_module_names - NEWER_THAN_3_8 or parts[:2] == ["gpuwright", "host"], (
            parts
        )
    attributes = {part.attr for part in ast.walk(tree) if isinstance(part, ast.Attribute)}
    assert not attributes & {"removeprefix", "removesuffix"}


def dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    for one in map(Requirement, [*project["dependencies"], *extras]):
        if one.name != project["name"]:
            yield pytest.param(one, id=one.name)


@pytest.mark.parametrize("wanted", list(dependencies()))
def test_the_pins_satisfy_every_dependency_and_extra_on_every_python(wanted):
    lines = [line.partition("#")[0].strip() for line in (ROOT / "requirements.txt").read_text().splitlines()]
    pins = [Requirement(line) for line in lines if line]
    pins = [pin for pin in pins if canonicalize_name(pin.name) == canonicalize_name(wanted.name)]
    for python in ("3.11.0", "3.11.9", "3.12.0", "3.13.0"):
        environment = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
        if wanted.marker and not wanted.marker.evaluate(environment):
            continue
        found = [str(pin.specifier) for pin in pins if not pin.marker or pin.marker.evaluate(environment)]
        assert len(found) == 1, python
        assert found[0].startswith("==")
        assert wanted.specifier.contains(found[0].removeprefix("==")), python


def test_the_collection_has_the_packages_version():
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"] == gpuwright.__version__
