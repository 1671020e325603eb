"""What `gpuwright queue` shows: the teams against their quotas, and who waits for what."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from gpuwright.services.queue.cluster import View
from gpuwright.shared.errors import some
from gpuwright.shared.gpu.cards import unit_of
from gpuwright.shared.gpu.refusals import in_words
from gpuwright.shared.gpu.requests import request_fault
from gpuwright.shared.teams import jobs
from gpuwright.shared.teams.order import Member
from gpuwright.shared.teams.ownership import namespace_of, team_of
from gpuwright.shared.teams.queue import Cause, Decision, Wait
from gpuwright.shared.teams.quota import Asker, in_gib
from gpuwright.shared.teams.rules import TeamRule


def overview(view: View, decision: Decision, recent: Mapping[Member, float]) -> dict[str, Any]:
    unit = unit_of(card for node in view.ledger.nodes() for card in view.ledger.supply(node).cards)
    waits = [wait for wait in decision.waits if wait.entry.share.uid in view.jobs]
    waiting = [
        {
            "position": position,
            "name": share.name,
            "team": team_of(share.namespace),
            "user": share.user,
            "gpu": in_words(share.size, unit),
            "submitted": view.jobs[share.uid]["metadata"]["creationTimestamp"],
            "cause": str(wait.cause),
            "reason": _reason(view, wait),
        }
        for position, wait in enumerate(waits, 1)
        for share in [wait.entry.share]
    ]
    return {
        "teams": [_team(view, team, recent) for team in view.quotas.rules.teams.values()],
        "waiting": waiting,
    }


def _team(view: View, team: TeamRule, recent: Mapping[Member, float]) -> dict[str, Any]:
    space, by_kind, by_member = namespace_of(team.name), Counter[bool](), Counter[str]()
    for share in view.ledger.held_in(space):
        by_kind[share.borrowed] += view.quotas.counted(share)
        by_member[share.user] += view.quotas.counted(share)
    return {
        "name": team.name,
        "quota_gib": team.mib / 1024,
        "member_quota_gib": None if team.member_mib is None else team.member_mib / 1024,
        "held_gib": by_kind[False] / 1024,
        "borrowed_gib": by_kind[True] / 1024,
        "recent_gib": round(sum(mib for (own, _), mib in recent.items() if own == space) / 1024, 2),
        "members": {user: mib / 1024 for user, mib in sorted(by_member.items()) if user},
    }


def _reason(view: View, wait: Wait) -> str:
    entry, share = wait.entry, wait.entry.share
    team = view.quotas.rules.team_in(share.namespace)
    kept = f". {wait.node} is kept for it" * bool(wait.node)
    if team is None:
        return "its team no longer exists"
    match wait.cause:
        case Cause.LEAVING:
            return f"it starts on {wait.node} when the pods that give way there have ended"
        case Cause.ROOM:
            return f"it is within its quota, and waits for room{kept}"
        case Cause.NO_NODE if not entry.nodes:
            pod = jobs.pod_of(view.jobs[share.uid])
            if view.places.open_to(pod) and not request_fault(pod):
                return "it could not start at its last try, and is tried again soon"
            return request_fault(pod) or view.places.why_none(pod)
        case Cause.NO_NODE:
            return f"it would not fit on {some(sorted(entry.nodes))} even if every job there ended"
    for_member = wait.cause == Cause.MEMBER_QUOTA
    refusal = view.quotas.refusal(Asker(share.namespace, share.user, borrowed=for_member), wait.mib)
    whose = share.user if for_member else f"the team {team.name}"
    reason = refusal or f"the next {in_gib(wait.mib)} GiB of the quota of {whose} go to a job ahead of it"
    borrows = team.may_borrow and entry.may_borrow and not for_member
    return f"{reason}{'. No idle GPU can be borrowed' * borrows}{kept}"
