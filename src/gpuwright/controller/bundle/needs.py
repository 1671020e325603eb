"""What an inventory needs from outside. It can be saved inside a closed network, and collected outside."""

import base64
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import StringConstraints

from gpuwright import __version__
from gpuwright.controller.config.settings.cluster import Release
from gpuwright.controller.distributions.kubeadm.bootstrap import containerd, preload
from gpuwright.controller.distributions.kubeadm.bootstrap import hosts as bootstrap
from gpuwright.controller.distributions.kubeadm.bootstrap import packages as kubernetes_packages
from gpuwright.controller.execute import parallel
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.formats.manifest import ABSOLUTE, FORMAT, Absolute, Pin, Record, Relative, Suite
from gpuwright.controller.planning import apt_sources, bundles, support
from gpuwright.controller.planning import own_image as images
from gpuwright.controller.planning.model import GuardedEdit, InstallPackages
from gpuwright.controller.planning.packages import pins
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps import without_downloads
from gpuwright.controller.steps.driver import plan as driver
from gpuwright.controller.steps.driver import sources as driver_sources
from gpuwright.controller.steps.driver.order import InstallDriver, Order
from gpuwright.controller.steps.images.plan import cluster_images, host_images, node_images
from gpuwright.controller.steps.support import check_bare
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError

Base64 = Annotated[str, StringConstraints(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")]


class Source(Record):
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
    suite: Suite
    components: list[Relative]
    signed_by: list[Absolute]


class PackageNeed(Record):
    """Hosts with the same packages and sources that need the same ``pins``, or the same driver ``order``."""

    hosts: list[str]
    system: str
    architecture: Relative
    pins: tuple[Pin, ...] = ()
    order: Order | None = None
    # If set, the pins are packages of this Kubernetes version, and not of the toolkit.
    kubernetes: Release | None = None
    # dpkg's list of what is installed, and the public keys that apt trusts, in base64.
    status: str
    sources: list[Source]
    keys: dict[Absolute, Base64]


class JoinNeed(Record):
    """A host that will join. Only kubeadm can list its images, and kubeadm must be downloaded first."""

    host: str
    version: Release
    architecture: Relative
    control_plane: bool


class Needs(Record):
    format: int = FORMAT
    gpuwright: str = __version__
    kubernetes_version: str | None = None
    # The architectures needed for gpuwright's own image, and for each of the other images.
    own_image: list[str]
    images: dict[str, list[str]]
    packages: list[PackageNeed]
    joins: tuple[JoinNeed, ...] = ()
    # What no bundle can hold, and `apply` will refuse.
    uncovered: list[str]


def survey(fleet: Fleet) -> Needs:
    """Return what the inventory needs: every image, even if nodes have it, and the packages hosts lack."""
    machines = [fleet.machine_with_control_planes(one.name) for one in fleet.machines()]
    settings = fleet.inventory.settings
    cluster = fleet.cluster_survey() if fleet.cluster else None
    version = cluster.version if cluster else None
    if settings.second_scheduler and not cluster and fleet.inventory.builds_cluster:
        version = f"v{settings.kubernetes_version}"
    own = set(images.architectures(cluster.nodes) if cluster and settings.image_registry else ())
    wanted: dict[str, set[str]] = {}
    uncovered, lacking, joins = [], [], []
    for machine in machines:
        if not (machine.is_gpu or machine.target.control_plane or bundles.must_join(machine)):
            continue
        try:
            check_bare(machine)
            architecture, join = support.architecture(machine), _join(machine)
            own |= {architecture} if machine.survey.kubelet or join else set()
            for name in _images(machine, version):
                wanted.setdefault(name, set()).add(architecture)
            wants = [*_gpu_wants(machine), *(_joining_wants(machine, join.version) if join else ())]
        except GpuwrightError as error:
            raise type(error)(f"{machine.name}: {error}") from None
        if wants and machine.manager != "apt":
            uncovered.append(f"{machine.name}: {without_downloads.NO_RPM}")
        else:
            lacking += [(machine, want) for want in wants]
            joins += [join] if join else []
    for name in cluster_images(fleet.inventory, version) if own and settings.image_registry else ():
        wanted.setdefault(name, set()).update(own)
    names = dict.fromkeys(machine.name for machine, _ in lacking)
    facts = parallel.all_of(names, lambda name: fleet.remote(name).call("describe_apt", {}))
    return Needs(
        kubernetes_version=version,
        own_image=sorted(own),
        images={name: sorted(wanted[name]) for name in sorted(wanted)},
        packages=_grouped([_need(machine, facts[machine.name], **want) for machine, want in lacking]),
        joins=tuple(joins),
        uncovered=uncovered,
    )


def _images(machine: Machine, version: str | None) -> Iterator[str]:
    for _, names in host_images(machine, version):
        yield from names
    if bundles.must_join(machine):
        yield from node_images(machine.settings, machine.is_gpu, version)
        yield from containerd.sandbox_images(machine, bootstrap.version_for(machine))


def _join(machine: Machine) -> JoinNeed | None:
    if not bundles.must_join(machine):
        return None
    preload.check_repository(machine)
    return JoinNeed(
        host=machine.name,
        version=bootstrap.version_for(machine),
        architecture=support.architecture(machine),
        control_plane=machine.target.control_plane,
    )


def _joining_wants(machine: Machine, version: str) -> Iterator[dict[str, Any]]:
    for change in kubernetes_packages.plan(machine, version)[1]:
        for action in change.actions:
            if isinstance(action, InstallPackages):
                yield {"pins": pins(action.packages, "apt"), "kubernetes": version}


def _gpu_wants(machine: Machine) -> Iterator[dict[str, Any]]:
    if not machine.is_gpu:
        return
    actions = [one for change in driver.plan(machine) if isinstance(change, Change) for one in change.actions]
    edits = [edit for one in actions if isinstance(one, GuardedEdit) for edit in one.files]
    added = next((edit.after for edit in edits if edit.path == driver_sources.APT_SOURCE), b"")
    yield from ({"order": one.order, "added": added} for one in actions if isinstance(one, InstallDriver))
    if wanted := toolkit.wanted(machine):
        yield {"pins": pins(wanted, "apt")}


def _need(machine: Machine, facts: dict[str, Any], added: bytes = b"", **want: Any) -> PackageNeed:
    """Return one host's package need. ``added`` holds the apt sources that the driver step would add."""
    lists = {path: base64.b64decode(content) for path, content in facts["sources"].items()}
    lists |= {driver_sources.APT_SOURCE: added} if added else {}
    known = {path: key for path, key in facts["keys"].items() if re.fullmatch(ABSOLUTE, path)}
    sources = []
    for one in (one for path, content in lists.items() for one in apt_sources.parse(path, content)):
        url = re.sub(r"(?<=://)[^/]*@", "", one.url)  # Logins stay on the host.
        keys = re.split(r"[,\s]+", one.signed_by) if one.signed_by else []
        if set(keys) <= known.keys():
            try:
                sources.append(Source(url=url, suite=one.suite, components=[*one.components], signed_by=keys))
            except ValueError:  # A local source, or one that apt would refuse too.
                continue
    return PackageNeed(
        hosts=[machine.name],
        system=bundles.system_of(machine),
        architecture=facts["architecture"],
        status=facts["status"],
        sources=sources,
        keys=known,
        **want,
    )


def _grouped(needs: list[PackageNeed]) -> list[PackageNeed]:
    groups: dict[str, PackageNeed] = {}
    for need in needs:
        first = groups.setdefault(need.model_dump_json(exclude={"hosts"}), need)
        if first is not need:
            first.hosts.extend(need.hosts)
    return list(groups.values())
