"""Finds a repository among a host's apt sources, in the .list and the .sources format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwright.controller.planning.survey import Machine

# Stands for a key written into a .sources file itself.
INLINE = "an inline key"
_OPTIONS = {
    "architectures": "arch",
    **{name: name for name in ("signed-by", "trusted", "check-valid-until", "allow-insecure")},
}
_DISABLED = ("no", "false", "without", "off", "disable", "0")


@dataclass(frozen=True)
class Source:
    path: str
    url: str
    signed_by: str | None
    suite: str = ""
    components: tuple[str, ...] = ()
    # In .list syntax. apt requires the same options in every entry for a repository.
    options: str = ""


def sources(machine: Machine, paths: Sequence[str] | None = None) -> Iterator[Source]:
    """Yield the entries in ``paths``. The default is the files that may name NVIDIA's repository."""
    for path in machine.survey.apt_sources if paths is None else paths:
        yield from parse(path, machine.file(path) or b"")


def parse(path: str, content: bytes) -> Iterator[Source]:
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    yield from _stanzas(path, text) if path.endswith(".sources") else _lines(path, text)


def _lines(path: str, text: str) -> Iterator[Source]:
    for options, url, rest in re.findall(
        r"(?m)^[ \t]*deb[ \t]+(?:\[([^\]\n]*)\][ \t]*)?(\S+)([^#\n]*)", text
    ):
        key = re.search(r"signed-by=(\S+)", options)
        suite, *components = rest.split() or [""]
        yield Source(path, url, key.group(1) if key else None, suite, tuple(components), options.strip())


def _stanzas(path: str, text: str) -> Iterator[Source]:
    for stanza in re.split(r"\n[ \t]*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        found = re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)
        fields = {name.lower(): value.strip() for name, value in found}
        if "deb" in fields.get("types", "").split() and fields.get("enabled", "yes").lower() not in _DISABLED:
            key = fields.get("signed-by")
            key = INLINE if key and "BEGIN PGP" in key else key
            components = tuple(fields.get("components", "").split())
            options = " ".join(
                f"{option}={','.join(fields[name].split())}"
                for name, option in _OPTIONS.items()
                if name in fields
            )
            for url in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split() or [""]:
                    yield Source(path, url, key, suite, components, options)


def stray_line(content: bytes) -> int | None:
    """Return the number of the first line of a .list file that is neither an entry nor a comment."""
    for number, line in enumerate(content.splitlines(), 1):
        if not re.match(rb"\s*(?:$|#|deb(?:-src)?\s)", line):
            return number
    return None


def same_repository(one: str, other: str, architecture: str) -> bool:
    """Tell whether two URLs name one repository. Like apt, ignore scheme, credentials and a final slash."""

    def plain(url: str) -> str:
        return re.sub(r"^\w+://([^/]*@)?", "", url).replace("$(ARCH)", architecture).rstrip("/")

    return plain(one) == plain(other)
