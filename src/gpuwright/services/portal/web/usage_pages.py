"""The pages of usage: a person's own, and everybody's for an admin."""

import time
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from gpuwright.services.portal.web import answers
from gpuwright.services.portal.web.rendering import page
from gpuwright.services.portal.web.routing import Access, Call, Table
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.jobs import reports

ROUTES = Table()
PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "365d": "Year"}


def bars(report: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one bar for each hour or day of the report's period, also for those without any use."""
    by, found = report["by"], []
    step, width = (3600, 13) if by == "hour" else (86400, 10)
    rows = {row[by][:width].replace(" ", "T"): row for row in report["rows"]}
    gaps = [(gap["since"][:width], gap["until"][:width]) for gap in report["gaps"]]
    first = int(datetime.fromisoformat(report["since"]).timestamp())
    for start in range(first // step * step, int(time.time()) + 1, step):
        key = datetime.fromtimestamp(start, UTC).isoformat()[:width]
        row = rows.get(key, {})
        found.append(
            {
                "label": f"{key[11:]}:00" if by == "hour" else key[5:],
                "booked": row.get("booked_gib_hours", 0),
                "used": row.get("used_gib_hours", 0),
                "has_gap": any(since <= key <= until for since, until in gaps),
            }
        )
    return found


async def _usage_page(call: Call, everybody: bool) -> web.Response:
    period, by = (
        call.request.query.get("since", "7d"),
        call.request.query.get("by", "user" if everybody else "team"),
    )
    if period not in PERIODS or "until" in call.request.query:
        raise InputError(f"The page shows the last {', '.join(PERIODS)}. The command takes any period.")
    chart: list[dict[str, Any]] = []
    report, cautions = None, []
    try:
        chart = bars(await answers.usage(call, "hour" if period == "24h" else "day", everybody))
        report = await answers.usage(call, by, everybody)
        cautions = list(reports.cautions(report))
    except GpuwrightError as error:
        call.error = str(error)
    values: dict[str, Any] = {
        "periods": PERIODS,
        "period": period,
        "by": by,
        "groups": reports.GROUPS,
        "everybody": everybody,
    }
    return page(call, "usage", chart=chart, report=report, cautions=cautions, **values)


@ROUTES.add("GET", "/usage", Access.PERSON)
async def own_usage(call: Call) -> web.Response:
    return await _usage_page(call, everybody=False)


@ROUTES.add("GET", "/admin/usage", Access.ADMIN)
async def all_usage(call: Call) -> web.Response:
    return await _usage_page(call, everybody=True)


@ROUTES.add("GET", "/usage.csv", Access.PERSON)
async def usage_csv(call: Call) -> web.Response:
    query = call.request.query
    report = await answers.usage(call, query.get("by", "day"), call.who.is_admin and "all" in query)
    headers = {"Content-Disposition": f'attachment; filename="usage-by-{report["by"]}.csv"'}
    # Without the byte order mark, Excel takes UTF-8 for a local code page.
    return web.Response(
        body=reports.as_csv(report).encode("utf-8-sig"), content_type="text/csv", headers=headers
    )
