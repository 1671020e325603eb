"""The cluster's certificates and kubeconfigs. The real programs make these on their server."""

import base64
import datetime
import ipaddress
import json
from collections.abc import Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: ec.EllipticCurvePrivateKey) -> str:
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(_PEM, layout, serialization.NoEncryption()).decode()


class Authority:
    def __init__(self) -> None:
        self._key, self._name = new_key(), x509.Name.from_rfc4514_string("CN=lab-ca")
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def _sign(self, name: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> str:
        now = datetime.datetime.now(datetime.UTC)
        period = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
        builder = x509.CertificateBuilder(
            self._name, name, key.public_key(), x509.random_serial_number(), *period
        )
        return (
            builder.add_extension(extension, False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(_PEM)
            .decode()
        )

    def issue(self, subject: str, hosts: Sequence[str] = ("localhost",)) -> tuple[str, str]:
        """Return a certificate and its key. ``subject`` is written as in CN=admin,O=group."""
        key = new_key()
        names = [
            x509.IPAddress(ipaddress.ip_address(one)) if one[0].isdigit() else x509.DNSName(one)
            for one in hosts
        ]
        name = x509.Name.from_rfc4514_string(subject)
        return self._sign(name, key, x509.SubjectAlternativeName(names)), key_text(key)

    def kubeconfig(self, subject: str, server: str) -> str:
        authority, certificate, key = (
            base64.b64encode(text.encode()).decode() for text in (self.certificate, *self.issue(subject))
        )
        parts = {
            "cluster": {"server": server, "certificate-authority-data": authority},
            "user": {"client-certificate-data": certificate, "client-key-data": key},
            "context": {"cluster": "default", "user": "default"},
        }
        lists = {f"{kind}s": [{"name": "default", kind: part}] for kind, part in parts.items()}
        return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "default", **lists})
