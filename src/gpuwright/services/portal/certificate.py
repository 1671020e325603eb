"""The portal's certificate: the operator's, or a self-signed one."""

import datetime
import ipaddress
import ssl
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpuwright.services.portal.store import Store
from gpuwright.shared.errors import GpuwrightError

# Apple's systems refuse a server's certificate that lasts over 825 days. A new one is made every 730.
_DAYS, _RENEWAL_DAYS = 820, 730


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def self_signed(hosts: Sequence[str]) -> bytes:
    """Return a new certificate and its key, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "gpuwright portal")])
    times = now - datetime.timedelta(days=1), now + datetime.timedelta(days=_DAYS)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), *times)
        .add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class Certificate:
    """``given`` is the folder of the operator's TLS Secret, if there is one. ``own`` is a file for ours."""

    def __init__(self, store: Store, own: Path, given: Path | None, host: str | None) -> None:
        self._store, self._own, self._given, self._host = store, own, given, host or "localhost"
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.fingerprint = ""

    def load(self) -> None:
        """Load the certificate. Call this now and then, since it may have been renewed."""
        path, key = (
            (self._given / "tls.crt", self._given / "tls.key") if self._given else (self._write_own(), None)
        )
        try:
            # First into a spare context: a key that does not match would leave the real one without any.
            for context in (ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), self.context):
                context.load_cert_chain(path, key)
            self.fingerprint = (
                x509.load_pem_x509_certificate(path.read_bytes()).fingerprint(hashes.SHA256()).hex()
            )
        except (OSError, ValueError) as error:
            raise GpuwrightError(
                f"gpuwright_portal_tls_secret has no usable tls.crt and tls.key: {error}"
            ) from None

    def _write_own(self) -> Path:
        for generation in range(100):
            pem = self._store.secret(
                f"certificate {generation} {self._host}", lambda: self_signed([self._host])
            )
            age = (
                datetime.datetime.now(datetime.UTC) - x509.load_pem_x509_certificate(pem).not_valid_before_utc
            )
            if age.days < _RENEWAL_DAYS:
                break
        self._own.touch(0o600)
        self._own.write_bytes(pem)
        return self._own
