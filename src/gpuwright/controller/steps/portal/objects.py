"""The objects that run the portal and expose it."""

import json

from gpuwright.controller.planning.service_objects import probes
from gpuwright.controller.planning.single_service import DATA, single_service
from gpuwright.controller.steps.portal.rights import STEP, rights
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.kube import drift
from gpuwright.shared.kube.objects import NAME_LABEL, KubeObject, metadata
from gpuwright.shared.workspaces import users
from gpuwright.shared.workspaces.defaults import SETTINGS_KEY, WorkspaceDefaults
from gpuwright.shared.workspaces.portal_settings import SLOTS, Listeners

_PORTS = Listeners.starting_at()
_SECRETS = "/secrets"
_MOST_BYTES = 1_000_000


def portal_objects(settings: WorkspaceDefaults) -> list[KubeObject]:
    text = json.dumps(json.loads(settings.as_json()), indent=0, ensure_ascii=False, sort_keys=True) + "\n"
    if len(text.encode()) > _MOST_BYTES:
        raise InputError(
            "The people and workspaces of the inventory are too many for the portal's ConfigMap of 1 MB. "
            "Take keys out of gpuwright_people: people can add their own in the portal."
        )
    config_map = _item("v1", "ConfigMap", names.PORTAL, data={SETTINGS_KEY: text})
    return [*rights(settings), config_map, *_exposure(settings), _deployment(settings)]


def _item(api: str, kind: str, name: str, **fields: object) -> KubeObject:
    return {
        "apiVersion": api,
        "kind": kind,
        "metadata": metadata(name, "kube-system", component=STEP),
        **fields,
    }


def _service(name: str, kind: str, ports: dict[str, tuple[int, int]]) -> KubeObject:
    """``ports`` has, by name, the port that people use and the one in the pod."""
    entries = [
        {
            "name": title,
            "port": outer,
            "targetPort": inner,
            **({"nodePort": outer} if kind == "NodePort" else {}),
        }
        for title, (outer, inner) in ports.items()
    ]
    return _item(
        "v1", "Service", name, spec={"type": kind, "selector": {NAME_LABEL: names.PORTAL}, "ports": entries}
    )


def _exposure(settings: WorkspaceDefaults) -> list[KubeObject]:
    first = _PORTS.web if settings.behind_ingress else settings.web_port
    web = {f"web{slot or ''}": (first + slot, _PORTS.web + slot) for slot in range(SLOTS + 1)}
    ssh, inside = {"ssh": (settings.ssh_port, _PORTS.ssh)}, {"api": (80, _PORTS.inside)}
    if not settings.behind_ingress:
        if first <= settings.ssh_port <= first + SLOTS:
            raise InputError(
                f"gpuwright_portal_ssh_port is among the HTTPS ports, {first} to {first + SLOTS}."
            )
        return [
            _service(names.PORTAL, settings.portal_expose, web | ssh),
            _service(names.PORTAL_INSIDE, "ClusterIP", inside),
        ]
    if not settings.portal_host or settings.portal_host[-1].isdecimal():
        raise InputError("An Ingress needs a host name. Set gpuwright_portal_host.")
    services = (
        _service(names.PORTAL, "NodePort", ssh),
        _service(names.PORTAL_INSIDE, "ClusterIP", inside | web),
    )
    return [*services, _ingress(settings, list(web))]


def _ingress(settings: WorkspaceDefaults, ports: list[str]) -> KubeObject:
    def paths(port: str) -> KubeObject:
        backend = {"service": {"name": names.PORTAL_INSIDE, "port": {"name": port}}}
        return {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}

    rules = [{"host": settings.slot_host(slot), "http": paths(port)} for slot, port in enumerate(ports)]
    secret = {"secretName": settings.portal_tls_secret} if settings.portal_tls_secret else {}
    spec: KubeObject = {"rules": rules, "tls": [{"hosts": [one["host"] for one in rules], **secret}]}
    spec |= {"ingressClassName": settings.portal_ingress_class} if settings.portal_ingress_class else {}
    return _item("networking.k8s.io/v1", "Ingress", names.PORTAL, spec=spec)


def _deployment(settings: WorkspaceDefaults) -> KubeObject:
    identity = {"serviceAccountToken": {"audience": names.QUEUE, "path": "token"}}
    secrets: dict[str, KubeObject] = {"queue": {"projected": {"sources": [identity]}}}
    if settings.portal_tls_secret and not settings.behind_ingress:
        secrets["tls"] = {"secret": {"secretName": settings.portal_tls_secret}}
    if settings.portal_oidc:
        secrets["oidc"] = {"secret": {"secretName": settings.portal_oidc.secret}}
    # The portal follows all other settings while it runs.
    at_start = settings.model_dump(mode="json", include={"portal_expose", "portal_host", "portal_oidc"})
    container = {
        "command": [
            "python3",
            "-m",
            "gpuwright.services.portal.server",
            f"--data={DATA}",
            f"--secrets={_SECRETS}",
        ],
        # SSH agents are forwarded through sockets in TMPDIR. asyncssh needs a name for our user.
        "env": users.as_env({"TMPDIR": DATA, "USER": "portal", "SETTINGS_AT_START": drift.digest(at_start)}),
        "resources": {"requests": {"cpu": "20m", "memory": "192Mi"}},
        "volumeMounts": [
            {"name": name, "mountPath": f"{_SECRETS}/{name}", "readOnly": True} for name in secrets
        ],
        **probes({"port": _PORTS.probes}),
    }
    volumes = [{"name": name, **source} for name, source in secrets.items()]
    return single_service(names.PORTAL, settings, container, volumes, component=STEP)
