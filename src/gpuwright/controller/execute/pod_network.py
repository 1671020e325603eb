"""Reads the pod network's manifest, on the controller."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.config.settings.cluster import NO_NETWORK
from gpuwright.controller.formats import manifest
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.shared import pins
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.kube.objects import KubeObject
from gpuwright.shared.redact import redact

MAX_BYTES = 8 << 20


def load(settings: Settings) -> list[KubeObject]:
    """Return the objects to apply, with each image under the name that nodes know it by."""
    if settings.pod_network == NO_NETWORK:
        return []
    objects = _parse(_from_bundle(settings) if settings.bundle else fetch(settings), settings)
    for container in _containers(objects) if settings.image_mirrors or settings.bundle else ():
        container["image"] = settings.name_for(str(container.get("image")), joining=True)
    return objects


def fetch(settings: Settings) -> bytes:
    source, where = settings.pod_network, _where(settings)
    return _download(source, where) if source.startswith(("http://", "https://")) else _read(source, where)


def images(content: bytes, settings: Settings) -> list[str]:
    return sorted({canonical(str(one.get("image"))) for one in _containers(_parse(content, settings))})


def _where(settings: Settings) -> str:
    return f"gpuwright_pod_network: {redact(settings.pod_network)}"


def _from_bundle(settings: Settings) -> bytes:
    bundle = manifest.load(settings.bundle or "")
    file = bundle.network(redact(settings.pod_network)).file
    if fault := bundle.fault(file):
        raise InputError(f"{_where(settings)}: {bundle.path(file)} {fault}. {manifest.AGAIN}")
    return _read(str(bundle.path(file)), _where(settings))


def _parse(content: bytes, settings: Settings) -> list[KubeObject]:
    where, ours = _where(settings), settings.is_default("pod_network")
    if len(content) > MAX_BYTES:
        raise InputError(f"{where} is larger than {MAX_BYTES >> 20} MiB.")
    expected = settings.pod_network_sha256 or (pins.POD_NETWORK_SHA256 if ours else None)
    found = hashlib.sha256(content).hexdigest()
    if expected and found != expected:
        raise InputError(f"{where} has the SHA-256 {found}, and {expected} is expected.")
    if not ours and found != pins.POD_NETWORK_SHA256:  # A saved copy of the default counts as the default.
        return _objects(content, where)
    if ":" in settings.pod_subnet:
        raise InputError("The default pod network supports only IPv4. Set gpuwright_pod_network.")
    objects = _objects(content.replace(pins.POD_SUBNET.encode(), settings.pod_subnet.encode()), where)
    for container in _containers(objects):
        if container.get("name") == "kube-flannel":
            _use_node_address(container)
    return objects


def _use_node_address(flannel: KubeObject) -> None:
    """Send traffic between pods through the address that the node joined with, not the default route."""
    address = {"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
    flannel.setdefault("env", []).append(address)
    flannel.setdefault("args", []).append("--iface=$(NODE_ADDRESS)")


def _containers(objects: list[KubeObject]) -> Iterator[KubeObject]:
    for item in objects:
        if item["kind"] in ("DaemonSet", "Deployment"):
            pod = item.get("spec", {}).get("template", {}).get("spec", {})
            yield from (*(pod.get("initContainers") or ()), *(pod.get("containers") or ()))


def _read(path: str, where: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{where} cannot be read: {error.strerror}.") from None


def _download(url: str, where: str) -> bytes:
    content = bytearray()
    import httpx  # It is slow to import, and few runs get here.

    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if not response.is_success:
                raise GpuwrightError(f"{where} answers with status {response.status_code}.")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise GpuwrightError(f"{where} cannot be fetched: {redact(str(error))}") from None
    return bytes(content)


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps a date, or a lone equals sign, as a string, as Kubernetes does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def _objects(content: bytes, where: str) -> list[KubeObject]:
    try:
        documents = _plain([one for one in yaml.load_all(content, _Loader) if one is not None])
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where} is not a YAML manifest: {redact(str(error))}") from None
    objects: list[KubeObject] = []
    for number, document in enumerate(documents, 1):
        match document:
            case {"kind": "List", "items": list(items)}:
                pass
            case _:
                items = [document]
        for item in items:
            match item:
                case {"apiVersion": str(), "kind": str(), "metadata": {"name": str()}}:
                    objects.append(item)
                case _:
                    raise InputError(f"{where}: document {number} lacks an apiVersion, a kind or a name.")
    if not objects:
        raise InputError(f"{where} holds no object.")
    return objects


def _plain(documents: list[object]) -> list[object]:
    """Convert the documents to JSON types. Limit their size, since a few aliases can expand to gigabytes."""
    text = bytearray()
    for part in json.JSONEncoder().iterencode(documents):
        text += part.encode()
        if len(text) > MAX_BYTES:
            raise ValueError(f"it expands to more than {MAX_BYTES >> 20} MiB")
    plain: list[object] = json.loads(text)
    return plain
