"""Runs the portal."""

import argparse
import gc
import logging
from contextlib import closing
from pathlib import Path

import aiohttp
from aiohttp import web
from pydantic import ValidationError

from gpuwright.services.common import service
from gpuwright.services.common.kube import Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.portal import ssh_gateway, upkeep
from gpuwright.services.portal.certificate import Certificate
from gpuwright.services.portal.client import collection
from gpuwright.services.portal.control import control_app
from gpuwright.services.portal.oidc import Provider
from gpuwright.services.portal.state import Portal
from gpuwright.services.portal.store import Store
from gpuwright.services.portal.web import apps
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.workspaces.defaults import SETTINGS_KEY, WorkspaceDefaults
from gpuwright.shared.workspaces.portal_settings import SLOTS, Listeners

log = logging.getLogger(__name__)

_CONFIG_MAPS = collection("configmaps", "kube-system")


def _settings_in(config_map: KubeObject) -> WorkspaceDefaults:
    try:
        return WorkspaceDefaults.model_validate_json(config_map.get("data", {}).get(SETTINGS_KEY, ""))
    except ValidationError:
        raise InputError(
            f"The ConfigMap {names.PORTAL} is damaged, or of another release. Run apply."
        ) from None


async def run(kube: Kube, flags: argparse.Namespace) -> None:
    settings = _settings_in(await kube.get(f"{_CONFIG_MAPS}/{names.PORTAL}"))
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_connect=10)
    async with aiohttp.ClientSession(
        connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
    ) as http:
        with closing(Store(flags.data / "portal.db")) as store:
            queue = flags.queue_port, flags.secrets / "queue/token"
            await _serve(Portal(kube, http, store, settings, queue), flags)


async def _serve(portal: Portal, flags: argparse.Namespace) -> None:
    settings, ports, host = portal.settings, Listeners.starting_at(flags.first_port), flags.address
    provider = Provider(settings.portal_oidc, flags.secrets / "oidc") if settings.portal_oidc else None
    certificate = None
    if not settings.behind_ingress:
        given = flags.secrets / "tls" if settings.portal_tls_secret else None
        certificate = Certificate(portal.store, flags.data / "certificate.pem", given, settings.portal_host)
        certificate.load()
    tls = certificate.context if certificate else None

    def see_settings(config_map: KubeObject) -> None:
        try:
            portal.people.update(_settings_in(config_map))
        except InputError as error:
            log.error("keeping the earlier settings: %s", error)
        portal.view.follow_teams(portal.settings.teams)

    own = f"metadata.name={names.PORTAL}"
    portal.view.mirrors.append(
        Mirror(
            portal.kube, _CONFIG_MAPS, key="name", see=see_settings, forget=lambda name: None, selector=own
        )
    )
    probes = web.Application()
    # Once it has synced it stays ready, so that open notebooks outlast an outage of the API server.
    probes.add_routes(service.probe_routes(lambda: "" if portal.view.has_synced() else portal.view.problem()))
    try:
        await service.together(
            service.serve_http(apps.main_app(portal, provider), host, ports.web, tls),
            *(
                service.serve_http(apps.slot_app(portal, n), host, ports.web + n, tls)
                for n in range(1, SLOTS + 1)
            ),
            ssh_gateway.serve(portal, host or "", ports.ssh),
            service.serve_http(apps.inside_app(portal), host, ports.inside),
            service.serve_http(control_app(portal, ports, certificate, provider), "127.0.0.1", ports.control),
            service.serve_http(probes, host, ports.probes),
            portal.queue.run(portal.view.has_synced),
            upkeep.read_cards(portal),
            upkeep.tidy(portal, certificate),
            *(mirror.run() for mirror in portal.view.mirrors),
        )
    finally:
        portal.view.follow_teams(())


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder for the portal's database")
    parser.add_argument("--secrets", type=Path, required=True, help="has the folders tls, oidc and queue")
    parser.add_argument("--address", help="the address to listen on. Default: every one")
    parser.add_argument("--first-port", type=int, default=Listeners.starting_at().web)
    parser.add_argument("--queue-port", type=int, default=names.QUEUE_PORT)
    flags = parser.parse_args()
    for library in ("asyncssh", "httpx2"):  # They would log people's commands, and URLs with codes.
        logging.getLogger(library).setLevel(logging.WARNING)
    # The copy of the cluster has very many objects, and each full collection would hold every page up.
    gc.set_threshold(50_000, 20, 100)
    service.run(flags, lambda kube: run(kube, flags))


if __name__ == "__main__":
    main()
