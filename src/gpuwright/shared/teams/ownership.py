"""Who owns an object, and which team a namespace belongs to."""

import hashlib
import re

from gpuwright.shared import names
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.kube.pod_facts import annotations_of


def namespace_of(team: str) -> str:
    return names.TEAM_PREFIX + team


def team_of(namespace: str) -> str | None:
    """Return the team that a namespace is named for. That team need not exist any more."""
    return namespace.removeprefix(names.TEAM_PREFIX) if namespace.startswith(names.TEAM_PREFIX) else None


def short_name(user: str) -> str:
    """Return a form of a person's name that can start an object's name: `J.Smith@x.org` gives `j-smith`."""
    return re.sub(r"[^a-z0-9]+", "-", user.partition("@")[0].lower())[:30].strip("-") or "user"


def label_of(user: str) -> str:
    """Return a label value for a person. Unlike the short name, it differs for different people."""
    short = short_name(user)
    return short if short == user else f"{short}-{hashlib.sha256(user.encode()).hexdigest()[:8]}"


def marked(metadata: KubeObject, user: str | None) -> KubeObject:
    """Return an object's ``metadata`` with its owner, if it has one."""
    if not user:
        return metadata
    return {
        **metadata,
        "labels": {**metadata.get("labels", {}), names.USER: label_of(user)},
        "annotations": {**metadata.get("annotations", {}), names.USER: user},
    }


def user_of(item: KubeObject) -> str | None:
    return annotations_of(item).get(names.USER)
