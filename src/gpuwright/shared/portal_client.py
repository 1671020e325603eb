"""Uses the portal's API as one person. It needs only the standard library, so it also runs in a workspace."""

import base64
import contextlib
import dataclasses
import hashlib
import http.client
import json
import ssl
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from gpuwright.shared.jobs.status import JobStatus, full_name
from gpuwright.shared.kube.in_pod import with_query

T = TypeVar("T")
_TIMEOUT_SECONDS = 600


class NeedsConsentError(InputError):
    """A change would end running programs."""


class UntrustedError(GpuwrightError):
    """The portal's certificate is signed by no known authority, or is not the one that was accepted."""

    def __init__(self, message: str, fingerprint: str = "") -> None:
        super().__init__(message)
        self.fingerprint = fingerprint


def parsed(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Return a dataclass from an answer. A newer portal may send more keys."""
    return kind(**{one.name: fields[one.name] for one in dataclasses.fields(kind) if one.name in fields})  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class PortalClient:
    url: str
    token: str = dataclasses.field(default="", repr=False)
    # The SHA-256 of a self-signed certificate that the person has accepted.
    fingerprint: str = ""

    def _connect(self, check_authority: bool) -> tuple[http.client.HTTPConnection, str]:
        """Return an open connection, and the fingerprint of its certificate."""
        place, context = urlsplit(self.url), ssl.create_default_context()
        if not check_authority:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if place.scheme == "http":
            return http.client.HTTPConnection(place.netloc, timeout=_TIMEOUT_SECONDS), ""
        connection = http.client.HTTPSConnection(place.netloc, timeout=20, context=context)
        connection.connect()
        connection.sock.settimeout(_TIMEOUT_SECONDS)
        return connection, hashlib.sha256(connection.sock.getpeercert(True) or b"").hexdigest()

    def _trusted_connection(self) -> http.client.HTTPConnection:
        try:
            connection, seen = self._connect(check_authority=not self.fingerprint)
        except ssl.SSLCertVerificationError as error:
            connection, seen = self._connect(check_authority=False)
            connection.close()
            raise UntrustedError(
                f"The certificate of {self.url} is not trusted: {error.verify_message}.", seen
            ) from None
        if self.fingerprint not in ("", seen):
            connection.close()
            raise UntrustedError(
                f"The certificate of {self.url} has changed. If your admin confirms that, run "
                "`gpuwright login` again."
            )
        return connection

    def call(self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: object) -> Any:
        headers = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {self.token}"} if self.token else {}),
        }
        try:
            with contextlib.closing(self._trusted_connection()) as connection:
                text = None if body is None else json.dumps(body)
                connection.request(method, with_query(f"/api/v1{path}", **query), text, headers)
                response = connection.getresponse()
                status, answer = response.status, json.load(response)
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(f"The portal at {self.url} does not answer: {error}.") from None
        except ValueError:
            raise UnreachableError(f"What answers at {self.url} is not gpuwright's portal.") from None
        if status == 200:
            return answer
        kinds = {428: NeedsConsentError, **dict.fromkeys((400, 401, 403, 404, 413), InputError)}
        advice = f" Run `gpuwright login {self.url}`." * (status == 401 and self.url.startswith("https"))
        raise kinds.get(status, GpuwrightError)(f"{answer.get('error', status)}{advice}")

    def submit(self, keys: Mapping[str, Any]) -> tuple[str, list[str]]:
        answer = self.call("POST", "/jobs", keys)
        return answer["job"]["name"], answer["notes"]

    def statuses(self, user: str | None = None) -> list[JobStatus]:
        found = [parsed(JobStatus, one) for one in self.call("GET", "/jobs", all="")["jobs"]]
        return [one for one in found if user in (None, one.user)]

    def status(self, job: str) -> JobStatus:
        return parsed(JobStatus, self.call("GET", _path(job)))

    def cancel(self, job: str) -> None:
        self.call("POST", f"{_path(job)}/cancel")

    def log(self, job: str, offset: int, wait: bool) -> tuple[bytes, int, bool]:
        answer = self.call("GET", f"{_path(job)}/log", offset=offset, wait=wait or None)
        return base64.b64decode(answer["data"]), answer["offset"], answer["end"]

    def overview(self) -> dict[str, Any]:
        return dict(self.call("GET", "/queue"))

    def usage(self, by: str, since: float, until: float | None, user: str | None) -> dict[str, Any]:
        start, end = (
            None if one is None else datetime.fromtimestamp(one, UTC).isoformat() for one in (since, until)
        )
        return dict(self.call("GET", "/usage", by=by, since=start, until=end, user=user))


def _path(job: str) -> str:
    return f"/jobs/{quote(full_name(job), safe='', errors='replace')}"
