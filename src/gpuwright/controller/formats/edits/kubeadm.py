"""Record the scheduler's patch in the ClusterConfiguration, from which kubeadm rebuilds the manifest."""

from typing import Any

from gpuwright.controller.formats.edits.document import Document, Keys
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from gpuwright.controller.formats.edits.scheduler_pod import VOLUME

_PLACE = "ClusterConfiguration in ConfigMap kube-system/kubeadm-config"
_EDIT = "`kubectl -n kube-system edit configmap kubeadm-config`"
# Whether extraArgs is a list of names and values, as opposed to a mapping.
_LISTS_ARGUMENTS = {
    "kubeadm.k8s.io/v1beta2": False,
    "kubeadm.k8s.io/v1beta3": False,
    "kubeadm.k8s.io/v1beta4": True,
}
_ARGUMENTS = ("scheduler", "extraArgs")
_VOLUMES = ("scheduler", "extraVolumes")
_OUR_ARGUMENT = {"name": "config", "value": SCHEDULER_CONFIG}
_OUR_PATHS = {"hostPath": SCHEDULER_CONFIG, "mountPath": SCHEDULER_CONFIG}
_OUR_VOLUME = {**_OUR_PATHS, "name": VOLUME, "pathType": "File", "readOnly": True}


def record(text: str) -> str:
    """Add our --config and its volume, unless they are there."""
    document, listed = _read(text)
    arguments = _arguments(document, listed)
    for key, (name, value) in arguments.items():
        if name == "policy-config-file" or (name == "config" and value != SCHEDULER_CONFIG):
            raise document.error(
                [*_ARGUMENTS, key],
                f"the scheduler's {name} is recorded, and conflicts with config {SCHEDULER_CONFIG}",
                f"If the scheduler no longer uses it, remove it with {_EDIT}.",
            )
    if ("config", SCHEDULER_CONFIG) not in arguments.values():
        if listed:
            document.append(_ARGUMENTS, dict(_OUR_ARGUMENT))
        else:
            document.set([*_ARGUMENTS, "config"], SCHEDULER_CONFIG)

    volumes = _items(document, _VOLUMES)
    for index, volume in enumerate(volumes):
        in_the_way = volume.get("name") == VOLUME or volume.get("mountPath") == SCHEDULER_CONFIG
        if in_the_way and not _mounts_our_file(volume):
            raise document.error(
                [*_VOLUMES, index],
                f"another volume has the name {VOLUME} or is mounted at {SCHEDULER_CONFIG}",
                f"Change or remove it with {_EDIT}.",
            )
    if not any(map(_mounts_our_file, volumes)):
        document.append(_VOLUMES, dict(_OUR_VOLUME))
    return document.render().decode()


def unrecord(text: str) -> str:
    """Remove what ``record`` adds, and the lists that this leaves empty."""
    document, listed = _read(text)
    arguments, volumes = _arguments(document, listed), _items(document, _VOLUMES)
    ours = [key for key, argument in arguments.items() if argument == ("config", SCHEDULER_CONFIG)]
    _delete(document, _ARGUMENTS, ours)
    ours = [
        at for at, volume in enumerate(volumes) if volume.get("name") == VOLUME and _mounts_our_file(volume)
    ]
    _delete(document, _VOLUMES, ours)
    return document.render().decode()


def _read(text: str) -> tuple[Document, bool]:
    document = Document.yaml(_PLACE, text.encode())
    if document.data.get("kind") != "ClusterConfiguration":
        raise document.error(["kind"], "not a ClusterConfiguration", f"Repair it with {_EDIT}.")
    if (version := document.get(["apiVersion"], str)) not in _LISTS_ARGUMENTS:
        raise document.error(["apiVersion"], "not a version that gpuwright knows", "Upgrade gpuwright.")
    return document, _LISTS_ARGUMENTS[version]


def _items(document: Document, keys: Keys) -> list[dict[str, Any]]:
    return [document.get([*keys, index], dict) for index in range(len(document.get(keys, list)))]


def _arguments(document: Document, listed: bool) -> dict[str | int, tuple[Any, Any]]:
    """Return each argument's name and value, by its key or index in extraArgs."""
    if listed:
        return {
            at: (one.get("name"), one.get("value")) for at, one in enumerate(_items(document, _ARGUMENTS))
        }
    return {name: (name, value) for name, value in document.get(_ARGUMENTS, dict).items()}


def _mounts_our_file(volume: dict[str, Any]) -> bool:
    return all(volume.get(key) == path for key, path in _OUR_PATHS.items())


def _delete(document: Document, keys: tuple[str, str], members: list[str | int]) -> None:
    scheduler, field = document.get(keys[:1], dict), keys[1]
    for member in reversed(members):
        del scheduler[field][member]
    if members and not scheduler[field]:
        del scheduler[field]
