"""A workspace's SSH host key.

It is derived from the random token, so one Secret covers both, and a client can compute it.
"""

import hashlib

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def _key(token: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"host key {token}".encode()).digest())


def private(token: str) -> bytes:
    return _key(token).private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


def public(token: str) -> str:
    return _key(token).public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()
