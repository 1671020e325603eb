"""Copy this program with its Python, its loader and its libraries, so that it runs in any image."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from gpuwright.shared import guest

_UNUSED = shutil.ignore_patterns(
    *("site-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip", "pydoc_data", "lib2to3"),
    *("config-*", "*.opt-?.pyc"),
)


def copy_self(target: Path) -> None:
    """Copy this program into ``target``. It imports every part first, to see which files are needed."""
    for part in ("activity", "supervisor", "sshd", "command"):
        importlib.import_module(f"gpuwright.services.guest.{part}")
    for earlier in (
        "python",
        "lib",
        "app",
        "bin",
    ):  # An init container runs again after its node has rebooted.
        shutil.rmtree(target / earlier, ignore_errors=True)
    library = Path(sysconfig.get_path("stdlib"))
    program = Path(sys.executable).resolve()
    shutil.copytree(library, target / "python" / sys.platlibdir / library.name, ignore=_UNUSED)
    (target / "python/bin").mkdir()
    shutil.copy(program, target / "python/bin/python3")

    (target / "bin").mkdir()
    (target / "bin/gpuwright").write_text(
        f'#!/bin/sh\nexec {shlex.join(guest.command("command", runtime=str(target)))} "$@"\n'
    )
    (target / "bin/gpuwright").chmod(0o755)

    files = {name: getattr(module, "__file__", None) for name, module in sys.modules.items()}
    loaded = {name: Path(file) for name, file in files.items() if file}
    _copy_packages(loaded, library, target / "app")
    _copy_libraries([program, *(path for path in loaded.values() if path.suffix == ".so")], target)


def _copy_packages(loaded: dict[str, Path], library: Path, target: Path) -> None:
    target.mkdir()
    for name, path in loaded.items():
        standard = path.is_relative_to(library) and "site-packages" not in path.parts
        if standard or "." in name or name == "__main__":
            continue
        if path.name == "__init__.py":
            shutil.copytree(path.parent, target / name)
        else:
            shutil.copy(path, target)
    shutil.copy(Path(__file__).with_name("__main__.py"), target)


def _copy_libraries(binaries: list[Path], target: Path) -> None:
    mapped = re.findall(r"(?m)(/\S*/ld-[^/\s]*\.so[.\d]*)$", Path("/proc/self/maps").read_text())
    loader = mapped[0]
    shutil.copy(loader, target / "ld.so")
    (target / "lib").mkdir()
    for binary in binaries:
        listing = subprocess.run([loader, "--list", binary], capture_output=True, text=True).stdout
        for name, path in re.findall(r"(\S+) => (/\S+)", listing):
            if not (copy := target / "lib" / Path(name).name).exists():
                shutil.copy(path, copy)
