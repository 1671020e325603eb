"""Plans which images are loaded onto each node, or pushed to the operator's registry."""

from collections.abc import Iterator

from gpuwright.controller.config.inventory.model import Inventory
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats.manifest import AGAIN
from gpuwright.controller.formats.oci.route import canonical
from gpuwright.controller.planning import modes, support
from gpuwright.controller.planning import own_image as images
from gpuwright.controller.planning.bundle_actions import LoadBundled, PushBundled
from gpuwright.controller.planning.bundles import bundle_of, held, must_join, own_image, require
from gpuwright.controller.planning.model import LoadImage, PushImage, Record, World
from gpuwright.controller.planning.own_image import architectures, reference
from gpuwright.controller.planning.survey import Containerd, Docker, Machine
from gpuwright.controller.planning.workspace_defaults import defaults_of
from gpuwright.controller.steps.extender import second_scheduler
from gpuwright.shared.changes import Change, Planned, diff
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces.blueprint import Blueprint


def node_images(settings: Settings, gpu: bool, version: str | None) -> list[str]:
    """Return the third-party images that a node needs, as the inventory names them."""
    given, names = settings.as_given, []
    if gpu:
        names += [given.cuda_image, given.tensorflow_image]
        names += [given.nvidia_plugin_image] if modes.pods_per_card(given) else []
        names += [*_users_images(given), *given.bundle_images]
    if given.second_scheduler:
        names.append(second_scheduler.image_for(given.scheduler_image, version)[0])
    return list(dict.fromkeys(map(canonical, names)))


def _users_images(settings: Settings) -> Iterator[str]:
    spaces = [Blueprint(name, spec, defaults_of(settings)) for name, spec in settings.workspaces.items()]
    if settings.gateway or any(one.kind.has_kernels for one in spaces):
        yield settings.gateway_image
        yield from (kernel.image for kernel in settings.all_kernels().values() if kernel.image)
    if settings.teams:  # The image of a job that names none.
        yield settings.workspace_image
    for one in spaces:
        yield one.image
        if one.kind.has_kernels:
            yield from (kernel.image for kernel in one.kernels.values() if kernel.image)
        if one.copied_image:
            yield one.copied_image


def host_images(machine: Machine, version: str | None) -> Iterator[tuple[Docker | Containerd, list[str]]]:
    """Yield each of a host's runtimes with the third-party images that it needs."""
    runtime, docker = machine.kubelet_runtime, machine.survey.docker
    if runtime and (machine.is_gpu or machine.target.control_plane):
        yield runtime, node_images(machine.settings, machine.is_gpu, version)
    if machine.is_gpu and docker and docker is not runtime:
        yield docker, [canonical(machine.settings.as_given.cuda_image)]


def cluster_images(inventory: Inventory, version: str | None) -> list[str]:
    entries = inventory.entries.values()
    return sorted(
        {name for one in entries for name in node_images(one.settings, one.gpu is not False, version)}
    )


def plan_host(machine: Machine) -> Planned:
    yield from _load_own_image(machine)
    settings = machine.settings
    if not settings.bundle:
        return
    bundle = bundle_of(settings)
    if settings.second_scheduler and not bundle.manifest.kubernetes_version:
        raise InputError(f"the bundle {bundle.folder} was made without gpuwright_second_scheduler. {AGAIN}")
    for runtime, wanted in host_images(machine, bundle.manifest.kubernetes_version):
        if settings.image_registry and runtime is machine.kubelet_runtime:
            continue
        lacking = [one for one in wanted if settings.name_for(one) not in held(machine, runtime)]
        architecture = support.architecture(machine)
        require(bundle, lacking, [architecture])
        for image in lacking:
            name = settings.name_for(image)
            load = LoadBundled(image, name, architecture, runtime.model_dump(include={"kind", "address"}))
            record = Record({"image": name, "daemon": {"kind": runtime.kind}})
            yield Change(
                f"load {name} into {runtime.kind}", diff(f"{runtime.kind}'s images", "", name), [record, load]
            )


def plan_push(world: World) -> Planned:
    settings, architectures = world.inventory.settings, images.architectures(world.cluster.nodes)
    if not settings.bundle:
        yield from _push_own_image(world)
        return
    bundle = bundle_of(settings)
    pushes = {one: settings.name_for(one) for one in world.cluster.unpushed}
    pushes |= {own_image(settings): images.reference(settings)} if world.cluster.image_pushed is False else {}
    require(bundle, list(pushes), architectures)
    if settings.second_scheduler and not settings.image_registry:
        now, then = (
            node_images(settings, False, one)
            for one in (world.cluster.version, bundle.manifest.kubernetes_version)
        )
        if now != then:
            raise InputError(f"The cluster needs {now[0]}, and the bundle was made for {then[0]}. {AGAIN}")
    for image, name in pushes.items():
        yield Change(f"push {name}", diff("images", "", name), [PushBundled(image, name, architectures)])


def images_once_joined(machine: Machine) -> Planned:
    """Plan the images that this step will load on a host that has not joined yet."""
    if must_join(machine):
        settings, architecture = machine.settings, support.architecture(machine)
        bundle = bundle_of(settings)
        names = [
            own_image(settings),
            *node_images(settings, machine.is_gpu, bundle.manifest.kubernetes_version),
        ]
        require(bundle, names, [architecture])
        yield Change("load images", "", [LoadBundled(name, name, architecture, {}) for name in names])


def _load_own_image(machine: Machine) -> Planned:
    runtime, wanted = machine.kubelet_runtime, reference(machine.settings)
    needed = machine.is_gpu or machine.target.control_plane
    if needed and runtime and not machine.settings.image_registry and wanted not in runtime.images:
        load = LoadImage(
            wanted, support.architecture(machine), runtime.model_dump(include={"kind", "address"})
        )
        yield Change(
            f"load gpuwright's image into {runtime.kind}",
            diff("images", "", wanted),
            [Record({"image": wanted}), load],
        )


def _push_own_image(world: World) -> Planned:
    if world.cluster.image_pushed is False:
        wanted = reference(world.inventory.settings)
        push = PushImage(wanted, architectures(world.cluster.nodes))
        yield Change("push gpuwright's image", diff("images", "", wanted), [push])
