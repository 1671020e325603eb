"""What dockerd's reload takes up from daemon.json, and what it passes over."""

from typing import Any

from gpuwright.controller.formats.edits.document import Document

# The reloadable keys that we write, with dockerd's defaults.
RELOADED: dict[str, Any] = {"default-runtime": "runc", "runtimes": {}, "registry-mirrors": []}
# Others' keys that a reload takes up as long as the file states them.
_RELOADED_IF_STATED = {
    "debug",
    "insecure-registries",
    "labels",
    "live-restore",
    "max-concurrent-downloads",
    "max-concurrent-uploads",
    "max-download-attempts",
    "shutdown-timeout",
}


def spell_out_defaults(path: str, content: bytes | None, former: bytes) -> bytes | None:
    """A file to reload on the way from ``former`` to ``content``; None if no such step is needed.

    A reload keeps the loaded value of a key that the file no longer has.
    """
    document, loaded = Document.json(path, content or b""), Document.json(path, former).data
    for key, default in RELOADED.items():
        if loaded.get(key) and loaded[key] != default and document.data.get(key) in (None, ""):
            document.set([key], default)
    return document.render() if document.changed else None


def needs_restart(path: str, one: bytes | None, other: bytes | None) -> bool:
    """Whether the two differ in more than a reload takes up, given ``spell_out_defaults``."""
    first, second = (Document.json(path, content or b"").data for content in (one, other))
    reloaded = RELOADED.keys() | (_RELOADED_IF_STATED & first.keys() & second.keys())
    return any(
        _meaning(first.get(key)) != _meaning(second.get(key)) for key in (first | second).keys() - reloaded
    )


def _meaning(value: Any) -> Any:
    return None if value in ({}, []) else value
