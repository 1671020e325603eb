"""A thin client for the Kubernetes API, in raw JSON, because generated clients are slow and heavy."""

import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp

from gpuwright import __version__
from gpuwright.shared.errors import GpuwrightError, InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"

_PAGE_SIZE = 500
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PAGE_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)
# The server ends a watch after this long, so a longer silence means that the connection is dead.
_WATCH_SECONDS = 60
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=_WATCH_SECONDS + 15)
# A quiet log cannot be told from a dead connection, so the reader has to open it again now and then.
_STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=600)


class ApiError(GpuwrightError):
    """A call failed. ``status`` is None if no answer came; the call may then still have taken effect."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


def in_cluster_url(environ: Mapping[str, str] = os.environ) -> str:
    host = environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise InputError("KUBERNETES_SERVICE_HOST is not set: run this in a pod, or give --api-server.")
    port = environ.get("KUBERNETES_SERVICE_PORT", "443")
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


class Kube:
    """One API server. ``credentials`` is a folder that holds ``token`` and, for HTTPS, ``ca.crt``."""

    def __init__(self, url: str, credentials: Path) -> None:
        self._url = url.rstrip("/")
        self._token = credentials / "token"
        try:
            self._token.read_text()
            tls = _tls_context(credentials / "ca.crt") if url.startswith("https:") else None
        except OSError as error:
            raise InputError(f"{credentials}: cannot read the service account: {error}") from error
        self._session = aiohttp.ClientSession(
            # No limit on connections, since each running job's log takes one.
            connector=aiohttp.TCPConnector(ssl=tls or True, limit=0),
            headers={"User-Agent": f"gpuwright/{__version__}", "Accept": "application/json"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str) -> dict[str, Any]:
        return await self.call("GET", path)

    async def create(self, path: str, body: dict[str, Any]) -> None:
        await self.call("POST", path, json=body)

    async def patch(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        return await self.call(
            "PATCH", path, json=body, content_type="application/strategic-merge-patch+json"
        )

    async def delete(self, path: str) -> None:
        await self.call("DELETE", path)

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str]) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open an answer that may never end, such as a log."""
        async with self._open("GET", path, params=query, timeout=_STREAM_TIMEOUT) as response:
            yield response.content.iter_any()

    async def pages(self, path: str, selector: str = "", labels: str = "") -> AsyncIterator[dict[str, Any]]:
        """Yield a consistent list, one page at a time."""
        query = {"limit": str(_PAGE_SIZE), "fieldSelector": selector, "labelSelector": labels}
        while True:
            page = await self.call("GET", path, params=query, timeout=_PAGE_TIMEOUT)
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    async def pods_on(self, node: str) -> list[dict[str, Any]]:
        """List the pods that are bound to a node now, including those that a watch has not delivered yet."""
        pages = self.pages(PODS, f"spec.nodeName={node}")
        return [pod async for page in pages for pod in page.get("items") or ()]

    @asynccontextmanager
    async def watch(
        self, path: str, selector: str, version: str, labels: str = ""
    ) -> AsyncIterator[AsyncIterator[dict[str, Any]]]:
        """Open a watch for the events after ``version``. The block starts once the server has accepted it."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "fieldSelector": selector,
            "labelSelector": labels,
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._open("GET", path, params=query, timeout=_WATCH_TIMEOUT) as response:
            yield _events(response)

    async def call(
        self, method: str, path: str, content_type: str = "application/json", **options: Any
    ) -> dict[str, Any]:
        async with self._open(method, path, content_type, **options) as response:
            answer: dict[str, Any] = json.loads(await response.read())
            return answer

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, content_type: str = "application/json", **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        options.setdefault("timeout", _CALL_TIMEOUT)
        try:
            # The kubelet replaces the token before it expires.
            token = self._token.read_text().strip()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
            async with self._session.request(
                method, self._url + path, headers=headers, **options
            ) as response:
                if not 200 <= response.status < 300:
                    reason = _reason(await response.text(errors="replace"))
                    raise ApiError(f"{method} {path}: {response.status} {reason}", response.status)
                yield response
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            raise ApiError(f"{method} {path}: {str(error) or type(error).__name__}") from error


def _tls_context(authority: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=authority)
    # From 3.13 Python insists on key identifiers, which the certificates of older clusters lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _reason(body: str) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:200].strip()


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[dict[str, Any]]:
    # aiohttp's own readline gives up on a line as long as a large pod.
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(None, lines):
            yield json.loads(line)
