"""Reading the pod network's manifest, on the controller."""

import hashlib
import json
from pathlib import Path

import httpx
import yaml

from gpuwright import pins
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.objects.common import KubeObject
from gpuwright.redact import redact
from gpuwright.settings import Settings
from gpuwright.settings.cluster import NO_NETWORK

MAX_BYTES = 8 << 20


def load(settings: Settings) -> list[KubeObject]:
    source, ours = settings.pod_network, settings.is_default("pod_network")
    if source == NO_NETWORK:
        return []
    where = f"gpuwright_pod_network: {redact(source)}"
    if settings.bundle:
        raise InputError(f"{where} is not in a bundle, nor are its images. Install the pod network first.")
    content = _download(source, where) if source.startswith(("http://", "https://")) else _read(source, where)
    if len(content) > MAX_BYTES:
        raise InputError(f"{where} is larger than {MAX_BYTES >> 20} MiB.")
    expected = settings.pod_network_sha256 or (pins.POD_NETWORK_SHA256 if ours else None)
    if expected and (found := hashlib.sha256(content).hexdigest()) != expected:
        raise InputError(f"{where} has the SHA-256 {found}, and {expected} is expected.")
    if ours:
        if ":" in settings.pod_subnet:
            raise InputError("The default pod network is for IPv4 alone. Set gpuwright_pod_network.")
        content = content.replace(pins.POD_SUBNET.encode(), settings.pod_subnet.encode())
    return [_mirrored(item, settings) for item in _objects(content, where)]


def _mirrored(item: KubeObject, settings: Settings) -> KubeObject:
    template = item.get("spec", {}).get("template", {}) if item["kind"] in ("DaemonSet", "Deployment") else {}
    for kind in ("initContainers", "containers") if settings.image_mirrors else ():
        for container in template.get("spec", {}).get(kind) or ():
            container["image"] = settings.name_for(str(container.get("image")))
    return item


def _read(path: str, where: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{where} cannot be read: {error.strerror}.") from None


def _download(url: str, where: str) -> bytes:
    content = bytearray()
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
    """A date, or a lone equals sign, stays the text that it is to Kubernetes."""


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
    """As JSON would carry them. A few aliases can stand for gigabytes, so the size is watched."""
    text = bytearray()
    for part in json.JSONEncoder().iterencode(documents):
        text += part.encode()
        if len(text) > MAX_BYTES:
            raise ValueError(f"it expands to more than {MAX_BYTES >> 20} MiB")
    plain: list[object] = json.loads(text)
    return plain
