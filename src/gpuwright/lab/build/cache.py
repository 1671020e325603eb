"""Build each artefact once for each set of inputs."""

import hashlib
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from gpuwright.lab.system import Progress

# Raise this when a recipe changes in a way that its inputs do not show.
RECIPES = 1


class Cache:
    """A directory of finished artefacts. Threads that ask for the same one share its build or its failure."""

    def __init__(self, directory: Path, progress: Progress) -> None:
        self.directory = directory
        self._progress = progress
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, Exception] = {}

    def get(self, name: str, inputs: object, build: Callable[[Path], object]) -> Path:
        """The artefact's directory. ``build`` fills an empty one, which takes its name only when complete."""
        key = hashlib.sha256(repr((RECIPES, inputs)).encode()).hexdigest()[:12]
        done = self.directory / f"{name}-{key}"
        with self._locks[done.name]:
            if done.name in self._failures:
                raise self._failures[done.name]
            if not done.exists():
                partial = done.with_name(f"{done.name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir(parents=True)
                started = time.monotonic()
                self._progress(f"Building {name}")
                try:
                    build(partial)
                except Exception as error:
                    self._failures[done.name] = error
                    raise
                partial.rename(done)
                self._progress(f"Built {name} in {time.monotonic() - started:.0f} s")
        return done


def contents(directory: Path) -> list[tuple[str, bytes]]:
    """The files of a directory, in a form that serves as an artefact's input."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return sorted((str(path.relative_to(directory)), path.read_bytes()) for path in files)
