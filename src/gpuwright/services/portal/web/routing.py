"""The table of routes. Each route states who may use it, and one function checks that for all of them."""

import hashlib
import hmac
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from aiohttp import web
from pydantic import ValidationError

from gpuwright.services.portal.operations import Operations
from gpuwright.services.portal.people import Person
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.store import Credential, Kind
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.jobs.status import JobStatus
from gpuwright.shared.kube.lease import BusyError
from gpuwright.shared.portal_client import NeedsConsentError
from gpuwright.shared.setting import first_problem
from gpuwright.shared.workspaces.admission import OverQuotaError
from gpuwright.shared.workspaces.status import Status

API = "/api/v1"
SESSION_COOKIE = "__Host-gpuwright"
MAX_BODY_BYTES = 256 << 10


class Access(Enum):
    PUBLIC = auto()
    PERSON = auto()
    # These two are about the workspace or the job in the route's path.
    OWNER = auto()
    OWNER_OR_ADMIN = auto()
    ADMIN = auto()


class Refusal(GpuwrightError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Attempts:
    """Counts the failed sign-ins of each address. Behind a NodePort, many people may share one address."""

    MOST, SECONDS, _ADDRESSES = 20, 60, 10_000

    def __init__(self) -> None:
        self._failures: OrderedDict[str, deque[float]] = OrderedDict()

    def require_allowed(self, address: str) -> None:
        times = self._failures.get(address, deque())
        if len(times) == self.MOST and time.monotonic() - times[0] < self.SECONDS:
            raise Refusal(
                429, "There were too many failed sign-ins from your address. Try again in a minute."
            )

    def failed(self, address: str) -> None:
        self._failures.setdefault(address, deque(maxlen=self.MOST)).append(time.monotonic())
        self._failures.move_to_end(address)
        if len(self._failures) > self._ADDRESSES:
            self._failures.popitem(last=False)


@dataclass
class Call:
    """One request. ``who``, ``workspace`` and ``job`` are set once they have been checked."""

    portal: Portal
    request: web.Request
    attempts: Attempts
    who: Person = field(init=False)
    workspace: Status = field(init=False)
    job: JobStatus = field(init=False)
    # The session or the token that it came with.
    session: Credential | None = None
    # What was posted: a form's fields, or a JSON object.
    given: Mapping[str, Any] = field(default_factory=dict)
    # For a page that is shown again: what was wrong with its form.
    error: str = ""

    @property
    def do(self) -> Operations:
        return Operations(self.portal, self.who)

    @property
    def address(self) -> str:
        # An Ingress appends the address that it saw. Without one, the header is the visitor's own claim.
        forwarded = self.request.headers.get("X-Forwarded-For", "") * self.portal.settings.behind_ingress
        return forwarded.rpartition(",")[2].strip() or str(self.request.remote)

    @property
    def csrf(self) -> str:
        secret = self.request.cookies.get(SESSION_COOKIE, "")
        return hashlib.sha256(f"form {secret}".encode(errors="replace")).hexdigest()

    def text(self, key: str) -> str:
        if not isinstance(value := self.given.get(key) or "", str):
            raise InputError(f"`{key}` must be text.")
        return value.encode(errors="replace").decode()

    def number(self, key: str, default: int = 0) -> int:
        """Return a whole number from the path or the query."""
        text = self.request.match_info.get(key) or self.request.query.get(key) or str(default)
        if not (text.isascii() and text.isdecimal() and len(text) < 16):
            raise InputError(f"`{key}` must be a whole number.")
        return int(text)


Handler = Callable[[Call], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    access: Access
    handler: Handler
    # Whether a program inside a workspace may use it.
    from_workspace: bool = False
    # For a form: the page that shows it again, with the error.
    form_page: Handler | None = None
    # For the API's description: JSON schemas of the body, the query and the answer.
    body: Any = None
    query: Mapping[str, str] = field(default_factory=dict)
    answer: Any = None

    @property
    def is_api(self) -> bool:
        return self.path.startswith(API)


class Table(list[Route]):
    def add(self, method: str, path: str, access: Access, **more: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, path, access, handler, **more))
            return handler

        return register


def is_from_own_page(request: web.BaseRequest) -> bool:
    """Tell whether the browser says that no other origin made the request. A workspace is another origin."""
    headers = request.headers
    own = (None, f"https://{request.host}")
    return headers.get("Sec-Fetch-Site") in (None, "same-origin", "none") and headers.get("Origin") in own


async def admit(call: Call, route: Route, is_inside: bool) -> None:
    """Find out who calls and read what they sent, or raise a Refusal."""
    request, is_form = call.request, not route.is_api and route.method == "POST"
    if is_form and not is_from_own_page(request):
        raise Refusal(403, "This request came from another site, so it was refused.")
    if route.access != Access.PUBLIC:
        who = (
            await _by_workspace(call) if is_inside else _by_token(call) if route.is_api else _by_cookie(call)
        )
        if who is None:
            raise Refusal(401, "You are not signed in, or your access has ended.")
        call.who = who
        _authorise(call, route)
    if route.method not in ("GET", "*"):
        call.given = await _body(request, route.is_api)
    is_guarded = is_form and route.access != Access.PUBLIC
    if is_guarded and not hmac.compare_digest(call.text("csrf").encode(), call.csrf.encode()):
        raise Refusal(403, "This form is out of date. Go back, load the page again, and retry.")


def _by_cookie(call: Call) -> Person | None:
    call.session = call.portal.store.find(call.request.cookies.get(SESSION_COOKIE, ""), Kind.SESSION)
    return call.portal.people.named(call.session.user) if call.session else None


def _bearer(call: Call) -> str:
    return call.request.headers.get("Authorization", "").removeprefix("Bearer ").strip()


def _by_token(call: Call) -> Person | None:
    """The API takes no cookie, so no page can use it in its visitor's name."""
    if token := call.portal.store.find(_bearer(call), Kind.TOKEN):
        call.session = token
        call.portal.store.note_use(token)
        return call.portal.people.named(token.user)
    if _bearer(call):
        call.attempts.require_allowed(call.address)
        call.attempts.failed(call.address)
    return None


async def _by_workspace(call: Call) -> Person | None:
    portal, (name, _, token) = call.portal, _bearer(call).partition(":")
    call.attempts.require_allowed(call.address)
    if (workspace := portal.view.workspace(name)) and portal.view.server_of(name):
        owner, expected = portal.people.named(str(workspace.user)), await portal.token_of(name)
        if (
            owner
            and workspace.team in owner.teams
            and hmac.compare_digest(token.encode(errors="replace"), expected.encode())
        ):
            return replace(owner, is_admin=False, workspace=name)
    call.attempts.failed(call.address)
    return None


def _authorise(call: Call, route: Route) -> None:
    who, view, named = call.who, call.portal.view, call.request.match_info
    if route.access == Access.ADMIN and not who.is_admin:
        raise Refusal(403, "This is for admins.")
    if not (what := next((key for key in ("workspace", "job") if key in named), None)):
        return
    found = view.workspace(named[what]) if what == "workspace" else view.job(named[what])
    is_own = found and found.user == who.name and found.team in who.teams
    if not (found and (is_own or (who.is_admin and route.access in (Access.ADMIN, Access.OWNER_OR_ADMIN)))):
        raise Refusal(404, f"You have no {what} {named[what][:80]}.")
    setattr(call, what, found)


async def _body(request: web.Request, is_json: bool) -> Mapping[str, Any]:
    try:
        if not is_json:
            return {key: value for key, value in (await request.post()).items() if isinstance(value, str)}
        body = await request.json() if request.body_exists else {}
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"The request is larger than {MAX_BODY_BYTES >> 10} KiB.") from None
    except (ValueError, LookupError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError(f"The request's body is not {'a JSON object' if is_json else 'a form'}.")
    return body


def explained(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for a failure that a person should read."""
    if isinstance(error, ValidationError):
        place, cause = first_problem(error)
        return 400, f"{place[0]}: {cause}." if place else f"{cause[0].upper()}{cause[1:]}."
    statuses = {NeedsConsentError: 428, InputError: 400, OverQuotaError: 409, BusyError: 409}
    status = next((code for kind, code in statuses.items() if isinstance(error, kind)), 503)
    return error.status if isinstance(error, Refusal) else status, str(error)
