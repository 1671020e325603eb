"""Ansible's bridge to gpuwright's core, which lies in src/ of the clone or of the installed collection."""

import shlex
import sys
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

_ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(_ROOT / "src"))

_MISSING = None
try:
    from gpuwright.controller.engines.ansible import tasks
except ModuleNotFoundError as error:
    _MISSING = error.name


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset(("do", "step", "undo", "wave", "everything", "only_changes", "may_end"))

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        if _MISSING:
            install = [sys.executable, "-m", "pip", "install", "-r", str(_ROOT / "meta" / "requirements.txt")]
            message = (
                f"gpuwright needs the Python package {_MISSING} on the controller. Run: {shlex.join(install)}"
            )
            return {**result, "failed": True, "msg": message}
        try:
            return {**result, **tasks.run(self, task_vars or {})}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
