"""The portal's work in the background."""

import asyncio
import logging
import sqlite3
import time
from functools import partial

from gpuwright.services.common import agents
from gpuwright.services.portal import ssh_gateway
from gpuwright.services.portal.certificate import Certificate
from gpuwright.services.portal.state import Portal
from gpuwright.shared import guest, names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.lease import is_left_by_earlier
from gpuwright.shared.teams.ownership import namespace_of

log = logging.getLogger(__name__)

_ROUND_SECONDS, _TIDY_SECONDS, _READING_SECONDS = 0.5, 60, 10


async def read_cards(portal: Portal) -> None:
    while True:
        await asyncio.sleep(_READING_SECONDS if portal.capacity.readings else 1)
        portal.capacity.readings = await agents.readings(portal.view.agents)


async def tidy(portal: Portal, certificate: Certificate | None) -> None:
    """Keep each team's namespace prepared. Every minute, prune, and reload the certificate."""
    prepared, tidied, key = set[str](), time.monotonic(), ssh_gateway.public_client_key(portal)
    while True:
        try:
            if time.monotonic() - tidied > _TIDY_SECONDS:
                tidied = time.monotonic()
                portal.store.prune(portal.settings.usage_keep_days)
                portal.people.update()
                if certificate:
                    certificate.load()
            prepared &= {space for space, known in portal.view.accepted_keys.values() if known == key}
            for space in set(map(namespace_of, portal.settings.teams)) - prepared:
                await portal.in_thread(partial(_prepare, portal, space, key))
                prepared.add(space)
        except (GpuwrightError, sqlite3.Error) as error:
            log.warning("%s", error)
            await asyncio.sleep(5)
        await asyncio.sleep(_ROUND_SECONDS)


def _prepare(portal: Portal, namespace: str, key: str) -> None:
    """Let the team's workspaces know our key, and free the Leases that an earlier portal died with."""
    cluster = portal.cluster
    roles = cluster.find("roles", names.PORTAL, namespace)
    owners = [
        {"apiVersion": one["apiVersion"], "kind": "Role", "name": names.PORTAL, "uid": one["metadata"]["uid"]}
        for one in roles
    ]
    about = {"name": names.PORTAL, "namespace": namespace, "ownerReferences": owners}
    cluster.apply(
        [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "data": {guest.PORTAL_KEY_FILE: key}}]
    )
    held = cluster.find("leases", namespace=namespace, labels=names.OWNER_LABEL)
    cluster.delete([drift.reference(one) for one in held if is_left_by_earlier(one, f"@{names.PORTAL}-")])
