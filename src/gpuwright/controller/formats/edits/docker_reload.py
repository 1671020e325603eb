"""Which changes to daemon.json a reload of dockerd applies, and which need a restart."""

from typing import Any

from gpuwright.controller.formats.edits.document import Document

# The reloadable keys that we write, with dockerd's defaults.
RELOADED: dict[str, Any] = {"default-runtime": "runc", "runtimes": {}, "registry-mirrors": []}
# Keys that we do not write, and that a reload applies as long as they are in the file.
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
    """Return a file to reload between ``former`` and ``content``, or None if none is needed.

    A reload keeps the old value of a key that was removed, so this file sets such keys to their defaults.
    """
    document, loaded = Document.json(path, content or b""), Document.json(path, former).data
    for key, default in RELOADED.items():
        if loaded.get(key) and loaded[key] != default and document.data.get(key) in (None, ""):
            document.set([key], default)
    return document.render() if document.changed else None


def needs_restart(path: str, one: bytes | None, other: bytes | None) -> bool:
    """Tell whether the two files differ in a way that no reload applies, even with ``spell_out_defaults``."""
    first, second = (Document.json(path, content or b"").data for content in (one, other))
    reloaded = RELOADED.keys() | (_RELOADED_IF_STATED & first.keys() & second.keys())
    return any(
        _meaning(first.get(key)) != _meaning(second.get(key)) for key in (first | second).keys() - reloaded
    )


def _meaning(value: Any) -> Any:
    return None if value in ({}, []) else value
