"""Checks a bundle's files against a plan, and carries out the actions that use them."""

import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwright.controller.clients import images
from gpuwright.controller.clients.remote import Remote
from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.distributions.kubeadm.bootstrap import hosts as bootstrap
from gpuwright.controller.execute import pod_network
from gpuwright.controller.formats.manifest import AGAIN, Bundle, File
from gpuwright.controller.formats.oci.store import default_cache
from gpuwright.controller.planning import bundles
from gpuwright.controller.planning import own_image as image_plan
from gpuwright.controller.planning.bundle_actions import (
    BundleAction,
    InstallBundled,
    LoadBundled,
    PushBundled,
)
from gpuwright.controller.planning.model import Plan
from gpuwright.controller.planning.survey import ClusterSurvey, Machine
from gpuwright.controller.steps import without_downloads
from gpuwright.controller.steps.driver.packages import is_driver
from gpuwright.controller.steps.images.plan import cluster_images, images_once_joined, plan_host
from gpuwright.controller.steps.toolkit import plan as toolkit
from gpuwright.shared.changes import Change
from gpuwright.shared.errors import GpuwrightError, InputError


def check(inventory: Inventory, machines: Sequence[Machine], plan: Plan) -> None:
    """Read every file that the run will use. Raise InputError with each one that is missing or damaged."""
    changes = [*plan.changes, *(change for one in machines for change in _look_ahead(one, plan.later))]
    uses = [(change, one) for change in changes for one in change.actions if isinstance(one, BundleAction)]
    if not uses:
        return
    bundle = bundles.bundle_of(inventory.settings)
    files = {file: title for _, action in uses for title, file in _files(bundle, action)}
    faults = [
        f"{title}: {bundle.path(file)} {fault}."
        for file, title in files.items()
        if (fault := bundle.fault(file))
    ]
    if faults:
        raise InputError("\n".join([*faults, AGAIN]))
    if any(map(bundles.must_join, machines)) and "cluster" in plan.later:
        pod_network.load(inventory.settings)
    for change, action in uses:
        if isinstance(action, InstallBundled) and change.host:
            _keys(bundle, action, inventory.targets[change.host].settings)


def _look_ahead(machine: Machine, later: Sequence[str]) -> list[Change]:
    """Return the changes of later stages, so that their bundle files are checked before the first stage."""
    planners = (
        ("cluster", bootstrap.plan),
        ("toolkit", toolkit.plan),
        ("images", plan_host),
        ("images", images_once_joined),
    )
    try:
        return [
            replace(one, host=machine.name)
            for step, planner in planners
            if step in later
            for one in without_downloads.from_bundle(machine, planner(machine))
            if isinstance(one, Change)
        ]
    except GpuwrightError as error:
        raise type(error)(f"{machine.name}: {error}") from None


def _files(bundle: Bundle, action: BundleAction) -> Iterator[tuple[str, File]]:
    if isinstance(action, InstallBundled):
        yield from action.packages.files()
        return
    for architecture in [action.architecture] if isinstance(action, LoadBundled) else action.architectures:
        files = bundle.entry(action.image, architecture).files
        yield from ((f"{action.image} for {architecture}", file) for file in files)


def _keys(bundle: Bundle, action: InstallBundled, settings: Settings) -> dict[str, Path]:
    """Return the bundle's signing keys by file name, after checking each against the inventory's setting."""
    keys = {}
    for number, one in enumerate(action.packages.repositories):
        if one.key:
            path = keys[f"{number}.gpg"] = bundle.path(one.key)
            bundles.check_key(path.read_bytes(), f"The bundle's key {path}", settings, one.signer)
    return keys


def install(remote: Remote, machine: Machine, action: InstallBundled) -> None:
    bundle, repositories = bundles.bundle_of(machine.settings), action.packages.repositories
    path = remote.call("inbox", {})["path"]
    with tempfile.TemporaryDirectory(prefix="gpuwright-") as folder:
        archive = Path(folder, "packages.tar")
        try:
            members = _keys(bundle, action, machine.settings)
            for number, one in enumerate(repositories):
                members |= {f"{number}/{name}": bundle.path(file) for name, file in one.files.items()}
            with tarfile.open(archive, "w", dereference=True) as tar:
                for name, source in members.items():
                    tar.add(source, name)
        except OSError as error:
            raise InputError(f"{remote.name}: {error.filename or folder}: {error.strerror}.") from None
        remote.shell.upload(archive, path)
    described = [
        one.model_dump(include={"suite", "components", "signed_by"}) | {"own_key": bool(one.key)}
        for one in repositories
    ]
    present = machine.survey.stock.packages if machine.survey.stock else []
    request = {"path": path, "architecture": action.packages.architecture, "repositories": described}
    removing = {"replacing": action.replacing, "removable": list(filter(is_driver, present))}
    remote.call("install_bundled", {**request, **removing, "pins": action.pins})


def load(remote: Remote, settings: Settings, action: LoadBundled) -> None:
    image = bundles.bundle_of(settings).image(action.image, action.architecture)
    archive, path = (
        images.write_archive(image, action.name, default_cache()),
        remote.call("inbox", {})["path"],
    )
    remote.shell.upload(archive, path)
    ours = action.image == bundles.own_image(settings)
    remote.call(
        "load_image", {"path": path, "reference": action.name, "runtime": action.runtime, "ours": ours}
    )


def push(settings: Settings, action: PushBundled) -> None:
    bundle = bundles.bundle_of(settings)
    built = [bundle.image(action.image, one) for one in action.architectures]
    images.push_image(built, action.name, settings.registry_proxy)


def unpushed(inventory: Inventory, cluster: ClusterSurvey) -> list[str]:
    """Return the third-party images that the operator's registry lacks."""
    settings, architectures = inventory.settings, image_plan.architectures(cluster.nodes)
    return [
        name
        for name in cluster_images(inventory, cluster.version)
        if not images.image_exists(settings.name_for(name), architectures, settings.registry_proxy)
    ]
