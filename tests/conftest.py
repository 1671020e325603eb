import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="also run the long tests that need a lab of their own"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    items.sort(key=_position)


# Any lab test can run alone. In this order they share one lab, and the quick tests come before it.
_LAB_ORDER = (
    "lab",
    "untouched",
    "first_run",
    "molecule_cluster",
    "main_path",
    "manual",
    "verify",
    "sharing",
    "cards",
    "kernels",
    "workspaces",
    "workspace_mishaps",
    "extending",
    "limits",
    "teams",
    "portal",
    "monitoring",
    "churn",
    "modes",
    "autoscale",
    "ansible",
    "faults",
    "rolling",
    "undo",
    "second_scheduler",
    "upgrade",
    "molecule_docker",
    "docker_host",
    "scenarios",
    "bundle",
    "driver",
    "dnf",
)


def _position(item: pytest.Item):
    if item.path.parent.name != "lab" or item.path.parents[1].name != "tests":
        return -1
    name = item.path.stem.removeprefix("test_")
    return _LAB_ORDER.index(name) if name in _LAB_ORDER else len(_LAB_ORDER)
