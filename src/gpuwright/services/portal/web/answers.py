"""What the pages and the API both show, cut down to what the person may see."""

import time
from dataclasses import asdict
from typing import Any

from gpuwright.services.portal import requests
from gpuwright.services.portal.web.routing import Call
from gpuwright.shared.errors import InputError
from gpuwright.shared.jobs import reports
from gpuwright.shared.workspaces import users


def queue(call: Call) -> dict[str, Any]:
    """Return the queue. Of other teams, a researcher sees the totals and the sizes, but no names."""
    link, who = call.portal.queue, call.who

    def shown(entry: dict[str, Any], team: str, hidden: dict[str, Any]) -> dict[str, Any]:
        return entry if who.is_admin or team in who.teams else entry | hidden

    return {
        "teams": [shown(one, one["name"], {"members": {}}) for one in link.teams],
        "waiting": [
            shown(one, one["team"], {"name": "", "user": "", "reason": ""}) for one in link.waiting.values()
        ],
        "fault": link.problem,
    }


async def usage(call: Call, by: str, everybody: bool) -> dict[str, Any]:
    query, who = call.request.query, call.who
    if not everybody and query.get("user") not in (None, "", who.name):
        raise InputError("You can see only your own usage.")
    since, until = reports.period(query.get("since") or "7d", query.get("until"), time.time())
    user = (query.get("user") or None) if everybody else who.name
    return await call.portal.queue.ask("/usage", by=by, since=since, until=until, user=user)


def offers(call: Call) -> list[dict[str, Any]]:
    """Return each profile, with whether it could start now in each of the person's teams."""
    portal, found = call.portal, []
    for name, profile in requests.profiles(portal.settings).items():
        try:
            keys = requests.gpu_user(name, portal.settings)
            verdicts = {team: portal.capacity.verdict(keys, call.who.name, team) for team in call.who.teams}
        except (InputError, ValueError):  # No workspace can be made from it alone.
            continue
        sizes = {"gpu": users.gpu_in_words(keys), "cpu": keys.cpu, "memory": keys.memory}
        found.append({"name": name, "kind": profile.kind, **sizes, "now": verdicts})
    return found


def me(call: Call) -> dict[str, Any]:
    portal, who = call.portal, call.who
    allowances = [portal.capacity.allowance(who.name, team) for team in who.teams]
    host = portal.settings.portal_ssh_host or call.request.url.host
    return {
        "name": who.name,
        "is_admin": who.is_admin,
        "teams": [asdict(one) | {"left": one.left} for one in allowances],
        "free": asdict(portal.capacity.free()),
        "ssh": {"host": host, "port": portal.settings.ssh_port, "host_key": portal.host_key},
    }
