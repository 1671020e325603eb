"""What an inventory needs from outside. It can be saved inside a closed network, and collected outside."""

import base64
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import StringConstraints

from gpuwright import __version__, parallel
from gpuwright.bundle.manifest import ABSOLUTE, FORMAT, Absolute, Pin, Record, Relative, Suite
from gpuwright.errors import GpuwrightError
from gpuwright.fleet import Fleet
from gpuwright.plan import apt_sources, bundled, images, support, toolkit
from gpuwright.plan.driver import sources as driver_sources
from gpuwright.plan.driver import step as driver
from gpuwright.plan.driver.order import InstallDriver, Order
from gpuwright.plan.model import Change, GuardedEdit
from gpuwright.remote import pins
from gpuwright.survey import Machine

Base64 = Annotated[str, StringConstraints(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")]


class Source(Record):
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
    suite: Suite
    components: list[Relative]
    signed_by: list[Absolute]


class PackageNeed(Record):
    """Hosts with the same packages and sources, which want the same: ``pins``, or a driver's ``order``."""

    hosts: list[str]
    system: str
    architecture: Relative
    pins: tuple[Pin, ...] = ()
    order: Order | None = None
    # dpkg's list of what is installed, and the public keys that apt trusts, in base64.
    status: str
    sources: list[Source]
    keys: dict[Absolute, Base64]


class Needs(Record):
    format: int = FORMAT
    gpuwright: str = __version__
    kubernetes_version: str | None = None
    # The architectures of our own image, and of each other.
    own_image: list[str]
    images: dict[str, list[str]]
    packages: list[PackageNeed]
    # What no bundle can hold, and `apply` will refuse.
    uncovered: list[str]


def survey(fleet: Fleet) -> Needs:
    """Every image is listed, also one that the nodes have now. Packages are those that hosts lack."""
    machines = [one for one in fleet.machines() if one.is_gpu or one.target.control_plane]
    settings = fleet.inventory.settings
    cluster = fleet.cluster_survey() if fleet.cluster else None
    version = cluster.version if cluster else None
    own = set(images.architectures(cluster.nodes) if cluster and settings.image_registry else ())
    wanted = {name: set(own) for name in bundled.cluster_images(fleet.inventory, version)} if own else {}
    uncovered, lacking = [], []
    for machine in machines:
        try:
            support.check_bare(machine)
            architecture = support.architecture(machine)
            own |= {architecture} if machine.survey.kubelet else set()
            for name in {name for _, names in bundled.host_images(machine, version) for name in names}:
                wanted.setdefault(name, set()).add(architecture)
            wants = list(_wants(machine))
        except GpuwrightError as error:
            raise type(error)(f"{machine.name}: {error}") from None
        if bundled.must_join(machine):
            uncovered.append(f"{machine.name}: {bundled.NO_JOINING}")
        elif wants and machine.manager != "apt":
            uncovered.append(f"{machine.name}: {bundled.NO_RPM}")
        else:
            lacking += [(machine, want) for want in wants]
    names = dict.fromkeys(machine.name for machine, _ in lacking)
    facts = parallel.all_of(names, lambda name: fleet.remote(name).call("describe_apt", {}))
    return Needs(
        kubernetes_version=version,
        own_image=sorted(own),
        images={name: sorted(wanted[name]) for name in sorted(wanted)},
        packages=_grouped([_need(machine, facts[machine.name], **want) for machine, want in lacking]),
        uncovered=uncovered,
    )


def _wants(machine: Machine) -> Iterator[dict[str, Any]]:
    if not machine.is_gpu:
        return
    actions = [one for change in driver.plan(machine) if isinstance(change, Change) for one in change.actions]
    edits = [edit for one in actions if isinstance(one, GuardedEdit) for edit in one.files]
    added = next((edit.after for edit in edits if edit.path == driver_sources.APT_SOURCE), b"")
    yield from ({"order": one.order, "added": added} for one in actions if isinstance(one, InstallDriver))
    if wanted := toolkit.wanted(machine):
        yield {"pins": pins(wanted, "apt")}


def _need(machine: Machine, facts: dict[str, Any], added: bytes = b"", **want: Any) -> PackageNeed:
    """``added`` are the sources that the driver step would give the host."""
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
            except ValueError:  # A local one, or one that apt would refuse too.
                continue
    return PackageNeed(
        hosts=[machine.name],
        system=bundled.system_of(machine),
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
