"""Translate dockerd's command line into the keys of daemon.json."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_SHORT = {
    "b": "bridge",
    "D": "debug",
    "G": "group",
    "g": "graph",
    "H": "host",
    "l": "log-level",
    "p": "pidfile",
    "r": "restart",
    "s": "storage-driver",
}
_SHORT_SWITCHES = "Dr"
# Flags whose key in daemon.json is not their own name.
_KEYS = {
    "add-runtime": "runtimes",
    "authorization-plugin": "authorization-plugins",
    "cdi-spec-dir": "cdi-spec-dirs",
    "cluster-store-opt": "cluster-store-opts",
    "default-address-pool": "default-address-pools",
    "default-network-opt": "default-network-opts",
    "default-ulimit": "default-ulimits",
    "dns-opt": "dns-opts",
    "exec-opt": "exec-opts",
    "feature": "features",
    "host": "hosts",
    "insecure-registry": "insecure-registries",
    "label": "labels",
    "log-opt": "log-opts",
    "node-generic-resource": "node-generic-resources",
    "registry-mirror": "registry-mirrors",
    "storage-opt": "storage-opts",
}


@dataclass
class Flag:
    spelling: str
    values: list[str] = field(default_factory=list)

    def pairs(self) -> dict[str, str]:
        return {name: value for name, _, value in (item.partition("=") for item in self.values)}


def parse_flags(argv: Sequence[str]) -> dict[str, Flag]:
    """Return the flags by their daemon.json key. A flag without a value gets ``true``."""
    flags: dict[str, Flag] = {}
    words = list(argv)
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            spelling = f"--{name}"
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, spelling = _SHORT[word[1]], word[:2]
            equals, value = word[2:], word[2:].removeprefix("=")
            if word[1] in _SHORT_SWITCHES and equals[:1] not in ("", "="):
                words.insert(0, f"-{value}")
                value = "true"
        else:
            continue
        if not equals:
            # dockerd takes no positional arguments, so a word that is not a flag is this flag's value.
            value = words.pop(0) if words and not words[0].startswith("-") else "true"
        flags.setdefault(_KEYS.get(name, name), Flag(spelling)).values.append(value)
    return flags
