"""Reading a small text file that a user names."""

import codecs
from pathlib import Path

from gpuwright.shared.errors import InputError


def read(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 10} KiB. Check that it is the right file.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not in an encoding that can be told. Save it as UTF-8.")
    return text
