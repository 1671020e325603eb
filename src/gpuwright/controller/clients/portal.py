"""Asks the portal in its pod, and finds the address at which people reach it."""

from typing import Any

from gpuwright.controller.config.settings import Settings
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.kube.client import KubeClient, Query
from gpuwright.shared.kube.in_pod import InPod
from gpuwright.shared.kube.objects import NAME_LABEL
from gpuwright.shared.workspaces.portal_settings import Listeners


def ask(cluster: KubeClient, path: str, **query: object) -> dict[str, Any]:
    return InPod(cluster, names.PORTAL, Listeners.starting_at().control, "gpuwright_portal").ask(
        path, **query
    )


def url(cluster: KubeClient, settings: Settings) -> str:
    host = settings.portal_host or _assigned_address(cluster, settings)
    port = f":{settings.web_port}" * (settings.web_port != 443)
    return f"https://[{host}]{port}" if ":" in host else f"https://{host}{port}"


def _assigned_address(cluster: KubeClient, settings: Settings) -> str:
    services, pods = cluster.find_each(
        Query("services", names.PORTAL, "kube-system"),
        Query("pods", namespace="kube-system", labels=f"{NAME_LABEL}={names.PORTAL}"),
    )
    if settings.portal_expose == "NodePort":
        found = [pod["status"].get("hostIP") for pod in pods]
    else:
        entries = [
            one
            for service in services
            for one in service["status"].get("loadBalancer", {}).get("ingress", ())
        ]
        found = [one.get("hostname") or one.get("ip") for one in entries]
    for address in filter(None, found):
        return str(address)
    raise GpuwrightError(f"The portal's {settings.portal_expose} has no address yet.")
