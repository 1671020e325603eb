"""Call :mod:`gpuwright.host` on a host, through whichever engine holds the connection."""

import base64
import functools
import json
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Protocol

from gpuwright.host import apt
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.redact import redact

Json = dict[str, Any]

APT_ENVIRONMENT, APT_LOCK_SECONDS = apt.ENVIRONMENT, apt.LOCK_SECONDS

_MARKER = "gpuwright-reply:"
_OLD_PYTHON, _OLD_STATUS = "gpuwright-old-python:", 99

# Where python3 is missing or too old, as on RHEL 8, a newer one is often installed under its version's name.
_FIND_PYTHON = f"""\
status=127
if command -v python3 >/dev/null; then
  python3 "$@"; status=$?
  [ $status = {_OLD_STATUS} ] || exit $status
fi
for python in {" ".join(f"python3.{minor}" for minor in range(15, 7, -1))}; do
  command -v $python >/dev/null && exec $python "$@"
done
[ $status = 127 ] && echo "python3: not found" >&2
exit $status
"""

# Any Python can parse this, so an old one reports its version instead of a syntax error.
# Compiling is much of a call's cost, so each module is compiled only when something of it is used.
# The process is short-lived, so it collects no garbage, while it runs or at its end.
_LOADER = f"""\
import gc; gc.disable()
import base64, json, os, sys, types, zlib
if sys.version_info < (3, 8):
    sys.stderr.write("{_OLD_PYTHON}" + sys.version.split()[0] + "\\n")
    sys.exit({_OLD_STATUS})
modules, message = (json.loads(zlib.decompress(base64.b64decode(x))) for x in sys.stdin.readline().split())
def add(name, source):
    module = sys.modules[name] = types.ModuleType(name)
    def load(attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        del module.__getattr__
        exec(compile(source, name, "exec"), module.__dict__)
        return getattr(module, attribute)
    module.__path__, module.__getattr__ = [], load
for name, source in modules:
    add(name, source)
reply = sys.modules["gpuwright.host.main"].serve(message["operation"], message["request"])
print("\\n{_MARKER}" + json.dumps(reply))
sys.stdout.flush()
os._exit(0)
"""


@dataclass(frozen=True)
class Output:
    code: int
    out: str
    err: str

    @classmethod
    def decoded(cls, code: int, out: bytes, err: bytes) -> "Output":
        return cls(code, out.decode(errors="replace"), err.decode(errors="replace"))


class Shell(Protocol):
    """What an engine provides for each host. All methods act as root."""

    def run(self, command: str, stdin: bytes) -> Output:
        """Run a shell command, or raise :class:`UnreachableError`."""

    def upload(self, source: Path, destination: str) -> None:
        """Copy a local file to the host."""

    def install(self, pins: Sequence[str], manager: str = "apt", replacing: bool = False) -> None:
        """Install with the engine's own apt or dnf step.

        Remove conflicting packages only if ``replacing``.
        """

    def purge(self, packages: Sequence[str], manager: str = "apt") -> None:
        """Remove packages and their configuration with the engine's own apt or dnf step."""

    def reconnect(self) -> None:
        """Drop the connection, so that the next command makes a new one."""


def _packed(value: object) -> bytes:
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), 1))


@functools.cache
def _packed_sources() -> bytes:
    return _packed(_sources())


def _sources() -> list[tuple[str, str]]:
    files = [one for one in resources.files("gpuwright.host").iterdir() if one.name.endswith(".py")]
    modules = [(f"gpuwright.host.{one.name[:-3]}", one.read_text("utf-8")) for one in files]
    return [("gpuwright", ""), ("gpuwright.host", ""), *sorted(modules)]


@dataclass(frozen=True)
class Remote:
    """One host. Requests are sent on standard input, so no secret shows in its process list."""

    name: str
    shell: Shell
    python: str = "python3"
    package_proxy: str | None = field(default=None, repr=False)

    def install(self, pins: Sequence[str], manager: str, replacing: bool = False) -> None:
        """Install packages with the engine's own step, or with our host code if there is a proxy.

        The engine's step would put the proxy's credentials on the host's command line.
        """
        if self.package_proxy:
            self.call("install", {"pins": pins, "replacing": replacing})
        else:
            self.shell.install(pins, manager, replacing)

    def call(self, operation: str, request: Json) -> Json:
        if self.package_proxy:
            request = {**request, "package_proxy": self.package_proxy}
        message = _packed({"operation": operation, "request": request})
        python = ["sh", "-c", _FIND_PYTHON, "sh"] if self.python == "python3" else shlex.split(self.python)
        # The last word is only for sudo's log.
        command = shlex.join([*python, "-I", "-S", "-B", "-c", _LOADER, operation])
        output = self.shell.run(command, b"%s %s\n" % (_packed_sources(), message))
        _, marker, reply = f"\n{output.out}".rpartition(f"\n{_MARKER}")
        if not marker:
            raise self._explain(output)
        try:
            answer, _ = json.JSONDecoder().raw_decode(reply)
        except ValueError:
            raise UnreachableError(f"{self.name}: the connection broke in the middle of a reply.") from None
        if "error" in answer:
            raise GpuwrightError(f"{self.name}: {redact(answer['error'])}")
        result: Json = answer["result"]
        return result

    def _explain(self, output: Output) -> GpuwrightError:
        text = (output.err.strip() or output.out.strip())[-1500:]
        is_python_2 = "Unknown option: -I" in text
        if is_python_2 or (output.code == _OLD_STATUS and _OLD_PYTHON in text):
            version = "2" if is_python_2 else text.rpartition(_OLD_PYTHON)[2].split()[0]
            return InputError(
                f"{self.name}: its Python is {version}, and gpuwright needs 3.8 or later. "
                "Install one, such as python3.12 on RHEL 8. If it is not on root's PATH, or the inventory "
                "names another, set ansible_python_interpreter to it."
            )
        if output.code == 127 or "command not found" in text:
            return InputError(
                f"{self.name}: {text}. gpuwright needs sudo (unless it logs in as root) and Python 3.8 or "
                "later, as python3 or named in ansible_python_interpreter."
            )
        if "sudo" in text and ("password" in text or "authentication" in text.lower()):
            return GpuwrightError(
                f"{self.name}: sudo wants a password, and got none or a wrong one. "
                "Set ansible_become_password, or pass --ask-become-pass."
            )
        return GpuwrightError(f"{self.name}: the command ended with status {output.code}: {redact(text)}")
