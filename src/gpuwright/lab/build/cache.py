"""Build each artefact once for each set of inputs."""

import hashlib
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwright.lab.system import Progress
from gpuwright.shared.progress import current

# Raise this when a recipe changes in a way that its inputs do not show.
RECIPES = 1


class Cache:
    """A directory of finished artefacts. Threads that ask for the same one share its build or its failure."""

    def __init__(self, directory: Path, progress: Progress) -> None:
        self.directory = directory
        self._progress = progress
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, Exception] = {}
        self._task = current()
        self._building: list[str] = []
        self._announced = False

    def get(self, name: str, inputs: object, build: Callable[[Path], object]) -> Path:
        """Return the artefact's directory, and build it first if it is missing.

        ``build`` fills an empty directory, which gets its final name only when it is complete.
        """
        key = hashlib.sha256(repr((RECIPES, inputs)).encode()).hexdigest()[:12]
        done = self.directory / f"{name}-{key}"
        with self._locks[done.name]:
            if done.name in self._failures:
                raise self._failures[done.name]
            if not done.exists():
                partial = done.with_name(f"{done.name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir(parents=True)
                try:
                    with self._shown(name):
                        build(partial)
                except Exception as error:
                    self._failures[done.name] = error
                    raise
                partial.rename(done)
        return done

    @contextmanager
    def _shown(self, name: str) -> Iterator[None]:
        if not self._announced:
            self._announced = True
            self._progress("Building the lab's parts. They are kept for the next time.")
        self._building.append(name)
        try:
            self._task.detail = f"building {', '.join(self._building)}"
            yield
        finally:
            self._building.remove(name)
            self._task.detail = f"building {', '.join(self._building)}" * bool(self._building)


def contents(directory: Path) -> list[tuple[str, bytes]]:
    """Return the names and contents of a directory's files, for use as an artefact's input."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return sorted((str(path.relative_to(directory)), path.read_bytes()) for path in files)
