import base64
import hashlib
import random
import shutil
import subprocess

import pytest

from gpuwright.controller.formats.openpgp import dearmour, fingerprints

PRIMARY, SUBKEY, USER_ID = 6, 14, 13


def key(size):
    return b"\x04" + random.Random(size).randbytes(size - 1)


def fingerprint(body):
    return hashlib.sha1(bytes([0x99, len(body) >> 8, len(body) & 255]) + body).hexdigest().upper()


def old_packet(tag, body, width=2):
    return bytes([0x80 | tag << 2 | width // 2]) + len(body).to_bytes(width) + body


def new_packet(tag, body):
    size = len(body)
    length = (
        bytes([size])
        if size < 192
        else (size - 192 + 0xC000).to_bytes(2)
        if size < 8384
        else b"\xff" + size.to_bytes(4)
    )
    return bytes([0xC0 | tag]) + length + body


def armour(content):
    body = base64.encodebytes(content).decode()
    title = "PGP PUBLIC KEY BLOCK-----"
    return f"-----BEGIN {title}\nComment: test\n\n{body}=AAAA\n-----END {title}\n".encode()


@pytest.mark.parametrize("width", [1, 2, 4])
def test_old_packet_lengths(width):
    assert fingerprints(old_packet(PRIMARY, key(51), width)) == [fingerprint(key(51))]


@pytest.mark.parametrize("size", [191, 192, 8383, 8384])
def test_new_packet_lengths(size):
    assert fingerprints(new_packet(PRIMARY, key(size))) == [fingerprint(key(size))]


def test_every_primary_key_counts_and_no_subkey():
    ring = [(PRIMARY, key(51)), (USER_ID, b"a"), (SUBKEY, key(52)), (PRIMARY, key(53))]
    content = b"".join(old_packet(*packet) for packet in ring)
    assert fingerprints(content) == [fingerprint(key(51)), fingerprint(key(53))]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\n "])
def test_armour(newline):
    first, second = old_packet(PRIMARY, key(300)), old_packet(PRIMARY, key(301))
    assert dearmour((armour(first) + b"prose\n" + armour(second)).replace(b"\n", newline)) == first + second
    assert dearmour(first) == first


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>404</html>", b"\x99", b"\x9b\x04", b"\xc6\xe0\x04", armour(b"abcd").replace(b"==", b"")],
)
def test_what_is_no_key_has_no_fingerprint(content):
    assert fingerprints(content) == []


def test_a_key_cut_anywhere_has_no_fingerprint():
    whole = old_packet(PRIMARY, key(60))
    assert not any(fingerprints(whole[:end]) for end in range(len(whole)))


def test_a_binary_key_cannot_pass_for_one_that_it_quotes():
    quoting = old_packet(PRIMARY, key(51)) + old_packet(USER_ID, armour(old_packet(PRIMARY, key(52))))
    assert fingerprints(quoting) == [fingerprint(key(51))]


@pytest.mark.timeout(10)
def test_armour_that_never_ends():
    assert fingerprints(b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n" * 28_000) == []


@pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")
def test_gpg_agrees(tmp_path):
    # An Ed25519 key: version, time, algorithm, curve, and the curve's base point as the public point.
    body = bytes.fromhex("04 5f000000 16 092b06010401da470f01 010740 58" + "66" * 31)
    content = old_packet(PRIMARY, body)
    gpg = ["gpg", "--homedir", tmp_path, "--no-autostart", "--list-packets"]
    listing = subprocess.run(gpg, input=content, capture_output=True, check=True).stdout.decode()
    assert f"keyid: {fingerprints(content)[0][-16:]}" in listing
