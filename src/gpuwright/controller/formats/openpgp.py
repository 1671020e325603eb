"""Just enough OpenPGP (RFC 9580) to check a repository key without gpg on the controller or the host."""

import base64
import codecs
import hashlib
import time
from collections.abc import Iterator

_SIGNATURE, _PUBLIC_KEY = 2, 6
# The signature types that give a primary key's lifetime: user ID certifications and direct-key signatures.
_SELF_SIGNATURES = (0x10, 0x11, 0x12, 0x13, 0x1F)
# A signature's subpackets.
_CREATED, _KEY_LIFETIME, _ISSUER, _ISSUER_FINGERPRINT = 2, 9, 16, 33
_BEGIN = b"-----BEGIN PGP PUBLIC KEY BLOCK-----"
_END = b"-----END PGP PUBLIC KEY BLOCK-----"


def dearmour(content: bytes) -> bytes:
    """Return the binary form of a key file. A file without ASCII armour is returned unchanged."""
    blocks = [part.partition(_END)[0] for part in content.split(_BEGIN)[1:] if _END in part]
    # A file that starts with a packet is binary, whatever armour it may quote inside.
    if not blocks or content.removeprefix(codecs.BOM_UTF8)[0] & 0x80:
        return content
    lines = [[line.strip() for line in block.splitlines()] for block in blocks]
    # Headers have a colon, and the checksum line starts with an equals sign.
    bodies = [b"".join(line for line in block if b":" not in line and line[:1] != b"=") for block in lines]
    return b"".join(base64.b64decode(body) for body in bodies)


def fingerprints(content: bytes) -> list[str]:
    """Return the fingerprint of each primary key in a key file, or [] if it is not a key file."""
    try:
        keys = [body for tag, body in _packets(dearmour(content)) if tag == _PUBLIC_KEY]
        return [_fingerprint(key).hex().upper() for key in keys]
    except (ValueError, IndexError, OverflowError):
        return []


def has_expired(content: bytes) -> bool:
    """Tell whether a file's primary key has expired, according to its newest self-signature.

    No signature is verified: the package manager does that. The result is False if the content is not a key.
    """
    try:
        packets = list(_packets(dearmour(content)))
        key = next(body for tag, body in packets if tag == _PUBLIC_KEY)
        signatures = [
            _subpackets(body)
            for tag, body in packets
            if tag == _SIGNATURE and body[0] == 4 and body[1] in _SELF_SIGNATURES
        ]
        key_id = _fingerprint(key)[-8:]
        own = [
            one for one in signatures if one.get(_ISSUER, one.get(_ISSUER_FINGERPRINT, b""))[-8:] == key_id
        ]
        lifetime = int.from_bytes(max(own, key=lambda one: one.get(_CREATED, b"")).get(_KEY_LIFETIME, b""))
    except (ValueError, IndexError, OverflowError, StopIteration):
        return False
    return lifetime > 0 and int.from_bytes(key[1:5]) + lifetime <= time.time()


def _fingerprint(key: bytes) -> bytes:
    return hashlib.sha1(b"\x99" + len(key).to_bytes(2) + key).digest()


def _subpackets(signature: bytes) -> dict[int, bytes]:
    """Return a version 4 signature's subpackets by type. A signed one overrides an unsigned one."""
    found: dict[int, bytes] = {}
    position = 4
    for _ in range(2):
        end = position + 2 + int.from_bytes(signature[position : position + 2])
        position += 2
        while position < end:
            first = signature[position]
            if first < 192:
                start, length = position + 1, first
            elif first < 255:
                start, length = position + 2, ((first - 192) << 8) + signature[position + 1] + 192
            else:
                start, length = position + 5, int.from_bytes(signature[position + 1 : position + 5])
            position = start + length
            found.setdefault(signature[start] & 0x7F, signature[start + 1 : position])
    return found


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
