"""SSH public keys, in the formats that people supply."""

import base64
import hashlib
import re

MAX_BYTES = 1 << 16
_ONE_LINE = re.compile(r"((?:ssh|ecdsa|sk)-\S+)\s+([A-Za-z0-9+/]+=*)(?:\s+(.*))?")
# What PuTTY and Xshell export: RFC 4716.
_BLOCK = re.compile(r"(?s)---- BEGIN SSH2 PUBLIC KEY ----(.*?)---- END SSH2 PUBLIC KEY ----")


def parse(text: str) -> list[str]:
    """Return each key as a line of authorized_keys.

    Errors never quote the text, which may be a private key.
    """
    if len(text) > MAX_BYTES:
        raise ValueError(f"the keys take over {MAX_BYTES >> 10} KiB")
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key"):
        raise ValueError("that is a private key. Give the public one, whose name ends in .pub")
    lines = _BLOCK.sub(_unwrapped, "\n".join(text.splitlines())).splitlines()
    return [
        _checked(line, number)
        for number, line in enumerate((line.strip(" \t\ufeff\xa0") for line in lines), 1)
        if line and not line.startswith("#")
    ]


def fingerprint(line: str) -> str:
    """Return a key's fingerprint, as ssh shows it."""
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _unwrapped(block: re.Match[str]) -> str:
    body = "".join(line.strip() for line in block[1].replace("\\\n", "").splitlines() if ":" not in line)
    blob = base64.b64decode(body)
    return f"{blob[4 : 4 + int.from_bytes(blob[:4])].decode('ascii', 'replace')} {body}"


def _checked(line: str, number: int) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    found = _ONE_LINE.fullmatch(line)
    if not found:
        raise ValueError(
            f"line {number} is not a public key, such as `ssh-ed25519 AAAA… name`, without options"
        )
    kind, body, comment = found.groups()
    if kind == "ssh-dss" or "-cert-" in kind:
        raise ValueError(f"line {number}: DSA keys and certificates are not accepted")
    try:
        load_ssh_public_key(f"{kind} {body}".encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"line {number}: the key is cut short or damaged") from None
    return " ".join([kind, body, *"".join(filter(str.isprintable, comment or "")).split()])


def parse_all(value: object) -> tuple[str, ...]:
    """Parse a setting that is one text or a list of texts, and drop repeated keys."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise ValueError("expected a list of public keys")
    return tuple(dict.fromkeys(parse("\n".join(texts))))
