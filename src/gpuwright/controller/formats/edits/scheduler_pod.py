"""The kube-scheduler static pod: its container, version, flags and mounts."""

import itertools
import posixpath
import re
import shlex
from dataclasses import dataclass
from typing import Any

from gpuwright.controller.formats.edits.document import Document, Keys
from gpuwright.shared.errors import InputError

VOLUME = "gpuwright-scheduler"

_PROGRAM = "kube-scheduler"
_TAG = re.compile(r":v?(\d{1,3})\.(\d{1,3})(?!\d)[^/:]*$")
_FIRST_SCHEDULER_PLUGINS = 18
_IN_SCRIPT = re.compile(rf"(?:^|[\s/]){_PROGRAM}(?=\s|$)")
# The next word of a shell command. It does not match at a pipe, a redirection or the end of the command.
_SHELL_WORD = re.compile(r"""(?:[ \t]|\\\n)+(?!\d*[<>]|#)((?:"[^"]*"|'[^']*'|[^\s"'\\|;&<>])+)""")


def kubernetes_of(major: int, minor: int) -> tuple[int, int]:
    """Return the Kubernetes version for a scheduler image's tag.

    scheduler-plugins tags its build of Kubernetes 1.X as v0.X.
    Mirrors rename that image, so only the tag counts.
    """
    return (1, minor) if major == 0 and minor >= _FIRST_SCHEDULER_PLUGINS else (major, minor)


@dataclass(frozen=True)
class _Word:
    text: str
    keys: Keys
    # Its place within a shell script, if the scheduler is started by one.
    span: tuple[int, int] | None = None


class SchedulerPod:
    def __init__(self, path: str, manifest: bytes) -> None:
        self.document = document = Document.yaml(path, manifest)
        if document.data.get("kind") != "Pod":
            raise document.error(["kind"], "not a Pod", "Give the manifest of the kube-scheduler static pod.")
        count = len(document.get(["spec", "containers"], list))
        containers: list[Keys] = [("spec", "containers", index) for index in range(count)]
        self._container = max(containers, key=self._scheduler_score, default=())
        if not self._container or not any(self._scheduler_score(self._container)):
            raise document.error(
                ["spec", "containers"],
                "no container runs kube-scheduler",
                "Give the manifest of the kube-scheduler static pod.",
            )

    def _scheduler_score(self, container: Keys) -> tuple[bool, ...]:
        image = self.document.get([*container, "image"], str)
        return (
            any(_IN_SCRIPT.search(word.text) for word in self._elements(container)),
            self.document.get([*container, "name"], str) == _PROGRAM,
            posixpath.basename(image).startswith(_PROGRAM),
        )

    @property
    def container(self) -> dict[str, Any]:
        return self.document.get(self._container, dict)

    @property
    def volumes(self) -> list[dict[str, Any]]:
        count = len(self.document.get(["spec", "volumes"], list))
        return [self.document.get(["spec", "volumes", index], dict) for index in range(count)]

    def mounted_names(self) -> set[str]:
        """Return the names of the volumes that any container mounts."""
        get = self.document.get
        return {
            get(["spec", group, index, "volumeMounts", at, "name"], str)
            for group in ("initContainers", "containers")
            for index in range(len(get(["spec", group], list)))
            for at in range(len(get(["spec", group, index, "volumeMounts"], list)))
        }

    def version(self) -> tuple[int, int]:
        keys = [*self._container, "image"]
        tag = _TAG.search(self.document.get(keys, str).partition("@")[0])
        if not tag:
            raise self.document.error(
                keys,
                "the image has no tag that gives the scheduler's version",
                "Add the tag (it can go before a digest), or give `preview` --kubernetes-version.",
            )
        return kubernetes_of(int(tag[1]), int(tag[2]))

    def error(self, flag: str, cause: str, advice: str) -> InputError:
        """Return an error that points at a flag, or at the image if there is no such flag."""
        uses = self._uses(flag)
        return self.document.error(uses[-1][0].keys if uses else [*self._container, "image"], cause, advice)

    def _elements(self, container: Keys) -> list[_Word]:
        return [
            _Word(str(item).lower() if isinstance(item, bool) else str(item), (*container, field, index))
            for field in ("command", "args")
            for index, item in enumerate(self.document.get([*container, field], list))
        ]

    def _words(self) -> list[_Word]:
        """Return the words of the command line. In a shell script, start at the scheduler program."""
        elements = self._elements(self._container)
        for before, element in itertools.pairwise(elements):
            programs = list(_IN_SCRIPT.finditer(element.text))
            if programs and re.fullmatch(r"-[a-z]*c", before.text):
                return max((_script_words(element, program.span()) for program in programs), key=len)
        return elements

    def _uses(self, flag: str) -> list[list[_Word]]:
        """Return each use of a flag: one word, or two if its value is a separate word."""
        words = self._words()
        uses = []
        for index, word in enumerate(words):
            name, equals, _ = word.text.partition("=")
            if name.replace("_", "-") == f"--{flag}":
                apart = not equals and index + 1 < len(words) and not words[index + 1].text.startswith("-")
                uses.append(words[index : index + 1 + apart])
        return uses

    def flag(self, name: str) -> str | None:
        """Return the value of the flag's last use: ``true`` if it has no value, and None if it is absent."""
        if not (uses := self._uses(name)):
            return None
        word, *value = uses[-1]
        return value[0].text if value else word.text.partition("=")[2] if "=" in word.text else "true"

    def remove_flag(self, name: str) -> None:
        for word in reversed([word for use in self._uses(name) for word in use]):
            if word.span:
                script = self.document.get(word.keys, str)
                self.document.set(word.keys, script[: word.span[0]] + script[word.span[1] :])
            else:
                del self.document.get(word.keys[:-1], list)[int(word.keys[-1])]

    def add_flag(self, name: str, value: str) -> None:
        if not (words := self._words()):
            raise self.error(name, "the container has no command", "Write out the scheduler's command line.")
        last = words[-1]
        if last.span:
            script, end = self.document.get(last.keys, str), last.span[1]
            self.document.set(last.keys, f"{script[:end]} --{name}={value}{script[end:]}")
        else:
            self.document.append(last.keys[:-1], f"--{name}={value}")

    def host_path(self, path: str) -> str | None:
        """Return the host path for a path inside the container, or None if no mount covers it."""
        get, mounts = self.document.get, [*self._container, "volumeMounts"]
        path = posixpath.normpath(path)
        points = {
            get([*mounts, at, "mountPath"], str).rstrip("/"): at for at in range(len(get(mounts, list)))
        }
        point = max((point for point in points if f"{path}/".startswith(f"{point}/")), key=len, default=None)
        if point is None:
            return None
        mount = [*mounts, points[point]]
        for index in range(len(get(["spec", "volumes"], list))):
            volume: Keys = ["spec", "volumes", index]
            root = get([*volume, "hostPath", "path"], str)
            if root and get([*volume, "name"], str) == get([*mount, "name"], str):
                below = f"{get([*mount, 'subPath'], str)}/{path[len(point) :]}"
                return posixpath.normpath(f"{root.rstrip('/')}/{below.lstrip('/')}")
        raise self.document.error(
            mount, f"{path} is in a volume that is not a hostPath", "Mount the file from the host."
        )

    def mount(self, path: str) -> None:
        """Mount the host's file at the same path in the container, unless a mount covers that path."""
        if self.host_path(path):
            return
        volumes = ["spec", "volumes"]
        count = len(self.document.get(volumes, list))
        taken = {self.document.get([*volumes, index, "name"], str) for index in range(count)}
        names = (VOLUME, *(f"{VOLUME}-{number}" for number in range(2, count + 2)))
        self.add_volume(next(name for name in names if name not in taken), path)

    def add_volume(self, name: str, path: str) -> None:
        self.document.append(
            [*self._container, "volumeMounts"], {"mountPath": path, "name": name, "readOnly": True}
        )
        self.document.append(["spec", "volumes"], {"hostPath": {"path": path, "type": "File"}, "name": name})


def _script_words(script: _Word, program: tuple[int, int]) -> list[_Word]:
    words, position = [_Word(_PROGRAM, script.keys, program)], program[1]
    while word := _SHELL_WORD.match(script.text, position):
        words.append(_Word("".join(shlex.split(word[1])), script.keys, word.span()))
        position = word.end()
    return words


# The oldest scheduler that gpuwright supports.
OLDEST = (1, 21)
