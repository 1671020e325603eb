"""Just enough OpenPGP (RFC 9580) to check a repository key, since neither side need have gpg."""

import base64
import codecs
import hashlib
from collections.abc import Iterator

_PUBLIC_KEY = 6
_BEGIN = b"-----BEGIN PGP PUBLIC KEY BLOCK-----"
_END = b"-----END PGP PUBLIC KEY BLOCK-----"


def dearmour(content: bytes) -> bytes:
    """The binary form of a key file. One that is not armoured is returned as it is."""
    blocks = [part.partition(_END)[0] for part in content.split(_BEGIN)[1:] if _END in part]
    # A file that starts with a packet is binary, whatever armour it may quote inside.
    if not blocks or content.removeprefix(codecs.BOM_UTF8)[0] & 0x80:
        return content
    lines = [[line.strip() for line in block.splitlines()] for block in blocks]
    # Headers have a colon, and the checksum line starts with an equals sign.
    bodies = [b"".join(line for line in block if b":" not in line and line[:1] != b"=") for block in lines]
    return b"".join(base64.b64decode(body) for body in bodies)


def fingerprints(content: bytes) -> list[str]:
    """The fingerprint of each primary key in a key file; none where it is not one."""
    try:
        keys = [body for tag, body in _packets(dearmour(content)) if tag == _PUBLIC_KEY]
        return [hashlib.sha1(b"\x99" + len(key).to_bytes(2) + key).hexdigest().upper() for key in keys]
    except (ValueError, IndexError, OverflowError):
        return []


def _packets(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        head, first = data[position], data[position + 1]
        if not head & 0x80:
            raise ValueError("not a packet")
        if not head & 0x40 and head & 3 != 3:
            tag, start = (head >> 2) & 0xF, position + 1 + (1 << (head & 3))
            length = int.from_bytes(data[position + 1 : start])
        elif head & 0x40 and first < 192:
            tag, start, length = head & 0x3F, position + 2, first
        elif head & 0x40 and first < 224:
            tag, start, length = head & 0x3F, position + 3, ((first - 192) << 8) + data[position + 2] + 192
        elif head & 0x40 and first == 255:
            tag, start, length = head & 0x3F, position + 6, int.from_bytes(data[position + 2 : position + 6])
        else:
            raise ValueError("a packet of open length, which keys never have")
        position = start + length
        if position > len(data):
            raise ValueError("cut short")
        yield tag, data[start:position]
