"""Compile the limit library, and put the playbooks, roles and deploy scripts into the wheel."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COLLECTION = "ansible_collections/gpuwright/platform"
SHIPPED = ("deploy_scripts", "galaxy.yml", "inventory", "meta", "playbooks", "plugins", "roles")


class Extras(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        libraries = runpy.run_path(str(root / "limiter/build.py"))["build_all"]()
        if version == "editable":  # A copy would go stale. The clone's own files serve.
            return
        # They run in pods and not on the controller, so the wheel suits every platform.
        build_data["artifacts"] += [f"/{path.relative_to(root.resolve())}" for path in libraries]
        for top in (root / name for name in SHIPPED):
            # The symbolic links serve only a clone, and rglob does not follow them.
            for path in [top, *top.rglob("*")]:
                if path.is_file() and "__pycache__" not in path.parts:
                    build_data["force_include"][str(path)] = f"{COLLECTION}/{path.relative_to(root)}"
