"""Listing what a bundle needs, and downloading it into a folder."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from gpuwright import __version__
from gpuwright.controller.bundle import apt, kubeadm
from gpuwright.controller.bundle.needs import Needs
from gpuwright.controller.clients.images.base import fetch_image
from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.config.settings.cluster import NO_NETWORK
from gpuwright.controller.distributions.kubeadm.bootstrap import preload
from gpuwright.controller.execute import actions, pod_network
from gpuwright.controller.formats import manifest
from gpuwright.controller.formats.manifest import (
    MANIFEST,
    Bundle,
    File,
    Image,
    KubeadmImages,
    Manifest,
    PodNetwork,
)
from gpuwright.controller.formats.oci.reference import Reference
from gpuwright.controller.formats.oci.store import Store
from gpuwright.controller.planning import bundles
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.redact import redact

Busy = Callable[[str], AbstractContextManager[object]]


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    # An architecture, or a system with one.
    target: str
    # In bytes, once it is known.
    size: int | None = None


@dataclass(frozen=True)
class _Joining:
    """What joining hosts need that can only be looked up online. ``needs`` includes their images."""

    needs: Needs
    kubeadm: list[KubeadmImages]
    # The pod network's manifest, and its images.
    network: tuple[bytes, list[str]] | None


def _ask_about_joining(needs: Needs, inventory: Inventory) -> _Joining:
    settings, network = inventory.settings, None
    if needs.joins and settings.pod_network != NO_NETWORK:
        content = pod_network.fetch(settings)
        network = content, pod_network.images(content, settings)
    wanted = {name: set(listed) for name, listed in needs.images.items()}
    lists: dict[str, KubeadmImages] = {}
    for join in needs.joins:
        if join.version not in lists:
            lists[join.version] = kubeadm.images(join, _settings(join.host, inventory))
        own = preload.for_role(lists[join.version].images, join.control_plane)
        for name in [*own, *(network[1] if network else ())]:
            wanted.setdefault(name, set()).add(join.architecture)
    images = {name: sorted(wanted[name]) for name in sorted(wanted)}
    return _Joining(needs.model_copy(update={"images": images, "joins": ()}), [*lists.values()], network)


def wanted_items(needs: Needs, inventory: Inventory) -> Iterator[Item]:
    """Yield the needed items without any download, so without those that only an index or kubeadm lists."""
    for need in needs.packages:
        names = [f"NVIDIA's driver {need.order.version}"] if need.order else need.pins
        yield from (Item("package", name, need.system) for name in names)
    every = {bundles.own_image(inventory.settings): needs.own_image, **needs.images}
    yield from (Item("image", name, one) for name, architectures in every.items() for one in architectures)
    for join in needs.joins:
        yield Item("image", f"those of Kubernetes {join.version} and the pod network", join.architecture)


def resolved_items(needs: Needs, inventory: Inventory) -> Iterator[Item]:
    for need in needs.packages:
        with apt.resolver(need, _settings(need.hosts[0], inventory)) as resolver:
            yield from (Item("package", name, need.system, size) for name, size in resolver.resolve().items())
    whole = _ask_about_joining(needs, inventory).needs
    yield from (one for one in wanted_items(whole, inventory) if one.kind == "image")
    if needs.joins and inventory.settings.pod_network != NO_NETWORK:
        yield Item("manifest", redact(inventory.settings.pod_network), "the cluster")


def bundled_items(held: Manifest) -> Iterator[Item]:
    for packages in held.packages:
        debs = [(path, file) for path, file in packages.files() if path.endswith(".deb")]
        yield from (Item("package", Path(path).name, packages.system, file.size) for path, file in debs)
    yield from (
        Item("image", one.name, one.architecture, sum(f.size for f in one.files)) for one in held.images
    )
    if held.pod_network:
        yield Item("manifest", held.pod_network.source, "the cluster", held.pod_network.file.size)


def collect(needs: Needs, inventory: Inventory, folder: Path, busy: Busy) -> Manifest:
    """Download the needs into the folder, and return its manifest, which is written last.

    Files that the folder already holds are kept, and are not fetched again.
    """
    try:
        before = _open(folder)
        store, settings = Store(folder), inventory.settings

        def keep(path: Path, media_type: str = "") -> File:
            with store.draft() as draft, path.open("rb") as source:
                shutil.copyfileobj(source, draft)
                return File.of(store.keep_blob(draft, media_type))

        with busy("Kubernetes' images and the pod network") if needs.joins else nullcontext():
            joining = _ask_about_joining(needs, inventory)
        needs, network = joining.needs, None
        if joining.network:
            with store.draft() as draft:
                draft.write(joining.network[0])
                file = File.of(store.keep_blob(draft, ""))
            network = PodNetwork(source=redact(settings.pod_network), file=file, images=joining.network[1])
        sets, found = [], []
        for need in needs.packages:
            with (
                busy(f"Packages for {need.hosts[0]}"),
                apt.resolver(need, _settings(need.hosts[0], inventory)) as resolver,
            ):
                resolver.resolve()
                sets.append(resolver.collect(keep))
        for architecture in needs.own_image:
            with busy(f"gpuwright's image for {architecture}"):
                built = actions.build(settings, architecture)
                blobs = (built.manifest, built.config, *built.layers)
                files = [keep(Store(built.cache).path(blob), blob.media_type) for blob in blobs]
                found.append(Image(name=bundles.own_image(settings), architecture=architecture, files=files))
        for name, architecture in ((name, one) for name, listed in needs.images.items() for one in listed):
            with busy(f"{name} for {architecture}"):
                fetched = fetch_image(Reference.parse(name, "The needs"), architecture, store, settings.route)
                found.append(Image(name=name, architecture=architecture, files=[*map(File.of, fetched)]))
        new = Manifest(
            gpuwright=__version__, images=found, packages=sets, kubeadm=joining.kubeadm, pod_network=network
        )
        result = _merged(before, new, needs)
        with store.draft() as draft:
            draft.write(result.model_dump_json(indent=1).encode() + b"\n")
            store.keep(draft, folder / MANIFEST)
    except OSError as error:
        raise GpuwrightError(f"{error.filename or folder}: {error.strerror or error}.") from None
    return result


def _settings(host: str, inventory: Inventory) -> Settings:
    if host not in inventory.targets:
        raise InputError(
            f"The saved needs list {host}, which is not in this inventory. "
            "Use the inventory that they were saved from."
        )
    return inventory.targets[host].settings


def _open(folder: Path) -> Manifest:
    """Return the folder's manifest. Delete files that fail their checksum, so that they are fetched again."""
    folder.mkdir(parents=True, exist_ok=True)
    empty = Bundle(folder, Manifest(gpuwright=__version__))
    if (folder / MANIFEST).exists():
        before = manifest.read_document(folder / MANIFEST, Manifest, "Delete it, or choose another folder.")
    elif any(path.name != "blobs" and not path.name.startswith("draft-") for path in folder.iterdir()):
        raise InputError(f"{folder} holds other files, and is not a bundle. Choose a new or empty folder.")
    else:
        before = empty.manifest
    for path in folder.glob(f"blobs/sha256/{'[0-9a-f]' * 64}"):
        if empty.fault(File(digest=f"sha256:{path.name}", size=path.stat().st_size)):
            path.unlink()
    return before


def _merged(before: Manifest, new: Manifest, needs: Needs) -> Manifest:
    """Merge the manifests. New entries come first, because a host uses the first entry that fits."""
    fresh = {(one.name, one.architecture) for one in new.images}
    sets = {
        one.model_dump_json(exclude={"repositories"}): one for one in [*new.packages, *before.packages][::-1]
    }
    return Manifest(
        gpuwright=new.gpuwright,
        kubernetes_version=needs.kubernetes_version or before.kubernetes_version,
        images=[*new.images, *(one for one in before.images if (one.name, one.architecture) not in fresh)],
        packages=sorted(sets.values(), key=lambda one: one not in new.packages),
        kubeadm=[*new.kubeadm, *(one for one in before.kubeadm if one not in new.kubeadm)],
        pod_network=new.pod_network or before.pod_network,
    )
