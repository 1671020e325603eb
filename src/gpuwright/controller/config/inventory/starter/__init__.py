"""The inventory that `gpuwright init` writes."""

from importlib import resources
from typing import Any

import yaml

HOSTS, SETTINGS = "hosts.ini", "group_vars/all.yml"


def starter_file(name: str) -> bytes:
    return resources.files(__name__).joinpath(name).read_bytes()


def starter_settings() -> dict[str, Any]:
    """Return the settings that a new inventory has."""
    return dict(yaml.safe_load(starter_file(SETTINGS)))
