"""Turns a template into a page. Every value is escaped, so people's text stays text."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from aiohttp import web

from gpuwright.services.portal.web.routing import Call
from gpuwright.shared import public_keys
from gpuwright.shared.workspaces.kinds import KINDS

_FOLDER = Path(__file__).parents[1]
STATIC = {path.name: path.read_bytes() for path in sorted((_FOLDER / "static").iterdir())}


def _moment(value: float | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)


def _ago(value: float | str) -> str:
    seconds = (datetime.now(UTC) - _moment(value)).total_seconds()
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "amount": lambda number: f"{round(number, 2):,.10g}",
    "ago": _ago,
    "utc": lambda value: f"{_moment(value):%Y-%m-%d %H:%M} UTC",
    "fingerprint": public_keys.fingerprint,
    "sentence": lambda text: f"{text[:1].upper()}{text[1:].rstrip('. ')}." * bool(text),
}
_TEMPLATES.globals |= {
    "kinds": KINDS,
    "static_version": hashlib.sha256(b"".join(STATIC.values())).hexdigest()[:12],
}


def page(call: Call, template: str, status: int = 200, **values: Any) -> web.Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(
        who=getattr(call, "who", None),
        csrf=call.csrf,
        path=call.request.path,
        error=call.error,
        given=call.given,
        stale=bool(call.portal.view.problem()),
        **values,
    )
    return web.Response(
        body=text.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def set_cookie(response: web.StreamResponse, name: str, value: str, seconds: float) -> None:
    response.set_cookie(name, value, max_age=int(seconds), secure=True, httponly=True, samesite="Lax")
