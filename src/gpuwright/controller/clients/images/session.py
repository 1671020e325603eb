"""HTTP to one registry: TLS, authentication and redirects."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from gpuwright.controller.clients.images.credentials import TOKEN_USER, Login, config_path, find_login
from gpuwright.controller.formats.oci.reference import Reference, is_loopback
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.redact import redact

# Called once for each attempt, because a stream cannot be sent twice.
Body = Callable[[], Iterable[bytes]]

_TIMEOUT = httpx.Timeout(120, connect=20)
_MAX_REDIRECTS = 10
_MAX_REASON = 64 << 10
_CHALLENGE_FIELD = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')


def reason_in(response: httpx.Response) -> str:
    """Return the registry's own reason for a failure, to append to a message, or "" if it gives none."""
    try:
        errors = json.loads(next(response.iter_bytes(_MAX_REASON), b""))["errors"]
        text = "; ".join(str(one.get("message") or one["code"]) for one in errors)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        return ""
    return f" (it says: {redact(text)[:300]!r})" if text else ""


class Session:
    def __init__(
        self, reference: Reference, setting: str, actions: str, resources: ExitStack, proxy: str | None
    ) -> None:
        self.reference = reference
        self._proxy = proxy
        self._setting = setting
        self._scope = f"repository:{reference.repository}:{actions}"
        self._resources = resources
        self._clients: dict[tuple[bool, str | None], httpx.Client] = {}
        self._authorization: str | None = None

    def error(self, cause: str, advice: str = "") -> GpuwrightError:
        advice = f"{advice}, or change" if advice else "Check"
        return GpuwrightError(f"{self.reference}: {cause}. {advice} {self._setting}.")

    def refused(self, said: str = "") -> GpuwrightError:
        """Return the error for a refused request. ``said`` is the result of :func:`reason_in`."""
        registry = self.reference.registry
        whom = "the login" if self.login else "an anonymous request"
        return self.error(
            f"{registry} refused {whom}{said or ', or has no such repository'}",
            f"If it needs a login, run `docker login {registry}` (logins are read from {config_path()})",
        )

    @cached_property
    def login(self) -> Login | None:
        return find_login(self.reference.registry)

    @property
    def holds_token(self) -> bool:
        """Whether the registry's token service has accepted a login."""
        return (self._authorization or "").startswith("Bearer ") and self.login is not None

    @cached_property
    def root(self) -> httpx.URL:
        url = httpx.URL(f"https://{self.reference.endpoint}/v2/")
        if not is_loopback(url.host):
            return url
        plain = httpx.URL(f"http://{self.reference.endpoint}/v2/")
        try:
            # A TLS server answers plain HTTP with 400, or hangs up.
            return url if self._client(plain).get(plain).status_code == 400 else plain
        except (httpx.ReadError, httpx.RemoteProtocolError):
            return url

    def request(
        self, method: str, url: httpx.URL, headers: Mapping[str, str] | None = None, body: Body | None = None
    ) -> httpx.Response:
        """Send a request and return the unread response, which the caller must close.

        After a 401, authenticate and retry once. This can happen on any request, because tokens expire.
        """
        response = self._follow(method, url, headers or {}, body)
        if response.status_code == 401 and self._is_registry(response.url):
            response.close()
            self._authorization = self._answer(response.headers.get("www-authenticate", ""))
            response = self._follow(method, url, headers or {}, body)
        return response

    def _follow(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: Body | None
    ) -> httpx.Response:
        for _ in range(_MAX_REDIRECTS):
            sent = dict(headers)
            if self._authorization and self._is_registry(url):
                sent["Authorization"] = self._authorization
            client = self._client(url)
            request = client.build_request(method, url, headers=sent, content=body() if body else None)
            response = client.send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            url = url.join(response.headers["location"])
        raise self.error("the registry redirects too many times")

    def _is_registry(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.root.scheme, self.root.host, self.root.port)

    def _client(self, url: httpx.URL) -> httpx.Client:
        local = is_loopback(url.host)
        if url.scheme != "https" and not (
            local and is_loopback(httpx.URL(f"//{self.reference.endpoint}").host)
        ):
            raise self.error(f"the registry points at {url.host} without TLS, which is only for loopback")
        exempt = proxy_bypass_environment(url.netloc.decode())  # By NO_PROXY.
        client_key = (local, None if exempt else self._proxy)
        if client_key not in self._clients:
            trust = httpx.create_ssl_context()
            trust.load_default_certs()
            try:
                client = httpx.Client(
                    verify=trust, trust_env=not local, proxy=client_key[1], timeout=_TIMEOUT
                )
            except (ImportError, ValueError):
                raise self.error(
                    "the proxy in the environment is unusable", "Set HTTPS_PROXY to an HTTP proxy"
                ) from None
            self._clients[client_key] = self._resources.enter_context(client)
        return self._clients[client_key]

    def _answer(self, challenge: str) -> str:
        scheme = challenge.partition(" ")[0].lower()
        fields = {name.lower(): quoted or bare for name, quoted, bare in _CHALLENGE_FIELD.findall(challenge)}
        if scheme == "bearer" and fields.get("realm"):
            return f"Bearer {self._token(httpx.URL(fields['realm']), fields.get('service'))}"
        if scheme == "basic" and self.login:
            return self.login.basic()
        raise self.refused()

    def _token(self, realm: httpx.URL, service: str | None) -> str:
        query = {"scope": self._scope} | ({"service": service} if service else {})
        client, login = self._client(realm), self.login
        if login and login.username == TOKEN_USER:
            grant = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "gpuwright"}
            response = client.post(realm, data=query | grant)
        else:
            headers = {"Authorization": login.basic()} if login else {}
            response = client.get(realm.copy_merge_params(query), headers=headers)
        if response.status_code in (400, 401, 403):
            raise self.refused(reason_in(response))
        try:
            reply = response.json()
            return str(reply.get("token") or reply["access_token"])
        except (AttributeError, KeyError, ValueError):
            raise self.error(f"{realm.host} gave no token (HTTP {response.status_code})") from None
