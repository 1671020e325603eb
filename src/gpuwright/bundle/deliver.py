"""Checking a bundle's files against a plan, and carrying out the actions that use them."""

import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuwright import images, pod_network
from gpuwright.bundle.manifest import AGAIN, Bundle, File
from gpuwright.bundle.orders import BundleAction, InstallBundled, LoadBundled, PushBundled
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.images.store import default_cache
from gpuwright.inventory.model import Inventory
from gpuwright.plan import bundled, toolkit
from gpuwright.plan import images as image_plan
from gpuwright.plan.bootstrap import hosts as bootstrap
from gpuwright.plan.driver.packages import is_driver
from gpuwright.plan.model import Change, Plan
from gpuwright.remote import Remote
from gpuwright.settings import Settings
from gpuwright.survey import ClusterSurvey, Machine


def check(inventory: Inventory, machines: Sequence[Machine], plan: Plan) -> None:
    """Read every file that the run will use, and name each that is missing or damaged."""
    changes = [*plan.changes, *(change for one in machines for change in _look_ahead(one, plan.later))]
    uses = [(change, one) for change in changes for one in change.actions if isinstance(one, BundleAction)]
    if not uses:
        return
    bundle = bundled.bundle_of(inventory.settings)
    files = {file: title for _, action in uses for title, file in _files(bundle, action)}
    faults = [
        f"{title}: {bundle.path(file)} {fault}."
        for file, title in files.items()
        if (fault := bundle.fault(file))
    ]
    if faults:
        raise InputError("\n".join([*faults, AGAIN]))
    if any(map(bundled.must_join, machines)) and "cluster" in plan.later:
        pod_network.load(inventory.settings)
    for change, action in uses:
        if isinstance(action, InstallBundled) and change.host:
            _keys(bundle, action, inventory.targets[change.host].settings)


def _look_ahead(machine: Machine, later: Sequence[str]) -> list[Change]:
    """What the steps of a later stage will take from the bundle, which must be known before the first."""
    planners = (
        ("cluster", bootstrap.plan),
        ("toolkit", toolkit.plan),
        ("images", bundled.plan_images),
        ("images", bundled.images_once_joined),
    )
    try:
        return [
            replace(one, host=machine.name)
            for step, planner in planners
            if step in later
            for one in bundled.without_downloads(machine, planner(machine))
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
    """A key in the bundle counts only if it is the one that the inventory names."""
    keys = {}
    for number, one in enumerate(action.packages.repositories):
        if one.key:
            path = keys[f"{number}.gpg"] = bundle.path(one.key)
            bundled.check_key(path.read_bytes(), f"The bundle's key {path}", settings, one.signer)
    return keys


def install(remote: Remote, machine: Machine, action: InstallBundled) -> None:
    bundle, repositories = bundled.bundle_of(machine.settings), action.packages.repositories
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
    image = bundled.bundle_of(settings).image(action.image, action.architecture)
    archive, path = (
        images.write_archive(image, action.name, default_cache()),
        remote.call("inbox", {})["path"],
    )
    remote.shell.upload(archive, path)
    ours = action.image == bundled.own_image(settings)
    remote.call(
        "load_image", {"path": path, "reference": action.name, "runtime": action.runtime, "ours": ours}
    )


def push(settings: Settings, action: PushBundled) -> None:
    bundle = bundled.bundle_of(settings)
    built = [bundle.image(action.image, one) for one in action.architectures]
    images.push_image(built, action.name, settings.registry_proxy)


def unpushed(inventory: Inventory, cluster: ClusterSurvey) -> list[str]:
    """The third parties' images that the operator's registry lacks."""
    settings, architectures = inventory.settings, image_plan.architectures(cluster.nodes)
    return [
        name
        for name in bundled.cluster_images(inventory, cluster.version)
        if not images.image_exists(settings.name_for(name), architectures, settings.registry_proxy)
    ]
