"""Read a small text file that a user names."""

import json
from pathlib import Path

from gpuwright.shared.errors import InputError


def read(path: Path, max_bytes: int) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file, or raise InputError."""
    try:
        with path.open("rb") as stream:
            content = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 10} KiB. Check that it is the right file.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} has an unknown text encoding. Save it as UTF-8.")
    return text
