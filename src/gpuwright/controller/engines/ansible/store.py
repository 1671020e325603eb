"""Data that the tasks of one playbook run share.

Ansible forks a worker for each task. Facts would carry a survey from one to the next, but they are also
printed under -v and kept by fact caches, and a survey holds whole configuration files. So the data goes
into the run's temporary folder, which only the operator can read and which Ansible deletes at the end.
"""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ansible import constants


class RunCache:
    """JSON values by host name."""

    def __init__(self, name: str) -> None:
        self._folder = Path(constants.DEFAULT_LOCAL_TMP, "gpuwright", name)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{quote(key, safe='')}.json"

    def get(self, key: str, default: Any = None) -> Any:
        path = self._path(key)
        return json.loads(path.read_text()) if path.exists() else default

    def put(self, key: str, value: Any) -> None:
        partial = self._folder / f"{os.getpid()}.partial"
        partial.write_text(json.dumps(value))
        partial.replace(self._path(key))

    def keys(self) -> set[str]:
        return {unquote(path.stem) for path in self._folder.glob("*.json")}

    def values(self) -> list[Any]:
        return [json.loads(path.read_text()) for path in sorted(self._folder.glob("*.json"))]
