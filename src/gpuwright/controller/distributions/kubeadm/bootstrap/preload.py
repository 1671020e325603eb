"""Loads a bundle's images onto a host before kubeadm runs, so that kubeadm has nothing to pull."""

import hashlib
import json
from collections.abc import Iterable

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.config.settings.cluster import NO_NETWORK
from gpuwright.controller.distributions.kubeadm.bootstrap import configuration, containerd
from gpuwright.controller.formats.manifest import AGAIN
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.controller.planning import bundles, support
from gpuwright.controller.planning.bundle_actions import LoadBundled
from gpuwright.controller.planning.survey import Machine
from gpuwright.host.survey import CONTAINERD_SOCKET
from gpuwright.shared.changes import Change, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.redact import redact

_RUNTIME = {"kind": "containerd", "address": CONTAINERD_SOCKET, "unit": "containerd.service"}
_CONTROL_PLANE_ONLY = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


def listing_key(settings: Settings, version: str) -> str:
    document = configuration.for_listing(settings, version)
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def listed_images(settings: Settings, version: str) -> list[str] | None:
    """List Kubernetes' own images of that version, if the bundle holds them."""
    held, key = bundles.bundle_of(settings).manifest.kubeadm, listing_key(settings, version)
    return next((one.images for one in held if one.configuration == key), None)


def for_role(listed: Iterable[str], control_plane: bool) -> list[str]:
    return [
        name
        for name in listed
        if control_plane or name.rpartition("/")[2].partition(":")[0] not in _CONTROL_PLANE_ONLY
    ]


def check_repository(machine: Machine) -> None:
    """Raise InputError if the cluster uses another image repository than the inventory names.

    A new node runs kube-proxy under the image name that the cluster was created with.
    """
    leader, given = machine.control_planes.leading, machine.settings.as_given.kubernetes_image_repository
    used = leader and leader.image_repository
    if used and canonical(f"{used}/kube-proxy") != canonical(f"{given}/kube-proxy"):
        raise InputError(
            f"the cluster takes Kubernetes' images from {used}, and a bundle would hold those of {given}. "
            f"Set gpuwright_kubernetes_image_repository to {used}."
        )


def plan(machine: Machine, version: str) -> Planned:
    settings = machine.settings
    if not settings.bundle:
        return
    check_repository(machine)
    bundle, listed = bundles.bundle_of(settings), listed_images(settings, version)
    if listed is None:
        raise InputError(
            f"the bundle {bundle.folder} lacks the images of Kubernetes {version}, as the inventory "
            f"configures it. {AGAIN}"
        )
    own = [*for_role(listed, machine.target.control_plane), *containerd.sandbox_images(machine, version)]
    names = {image: image for image in own}
    if settings.pod_network != NO_NETWORK:
        network = bundle.network(redact(settings.pod_network)).images
        names |= {image: settings.name_for(image, joining=True) for image in network}
    architecture = support.architecture(machine)
    bundles.require(bundle, list(names), [architecture])
    yield Change(
        "load Kubernetes' images into containerd",
        diff("containerd's images", "", "\n".join(names.values())),
        [LoadBundled(image, name, architecture, _RUNTIME) for image, name in names.items()],
    )
