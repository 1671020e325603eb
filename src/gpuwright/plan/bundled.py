"""Planning from a bundle: which images go where, and what takes the place of each download."""

import contextlib
import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwright import openpgp
from gpuwright.bundle import manifest
from gpuwright.bundle.manifest import AGAIN, Bundle, PackageSet, Signer
from gpuwright.bundle.orders import InstallBundled, LoadBundled, PushBundled
from gpuwright.errors import InputError
from gpuwright.images.route import canonical
from gpuwright.inventory.model import Inventory
from gpuwright.objects.workspace import Blueprint
from gpuwright.plan import images, model, modes, second_scheduler, support
from gpuwright.plan.driver.order import FindDriver, InstallDriver, Order
from gpuwright.plan.model import Action, Change, Planned, Record, World, diff
from gpuwright.remote import pins
from gpuwright.settings import Settings
from gpuwright.survey import LOCAL_REPOSITORY, Containerd, Docker, Machine

NO_RPM = "it lacks packages, and a bundle holds none for dnf."
_OTHERWISE = "Run that step without the bundle, through a mirror or a proxy."


def bundle_of(settings: Settings) -> Bundle:
    return manifest.load(settings.bundle or "")


def own_image(settings: Settings) -> str:
    """Its name in a bundle, wherever it goes from there."""
    return f"{LOCAL_REPOSITORY}:{images.reference(settings).rpartition(':')[2]}"


def system_of(machine: Machine) -> str:
    release = machine.survey.os
    words = (release.get("ID"), release.get("VERSION_ID"), support.architecture(machine))
    return " ".join(filter(None, words))


def order_key(order: Order) -> str:
    return f"{order.version}: {' '.join([*order.packages, *order.tools, *order.extras, *order.followers])}"


def check_key(content: bytes, where: str, settings: Settings, signer: Signer) -> None:
    expected = getattr(settings, f"{signer}_key_fingerprint")
    if set(found := openpgp.fingerprints(content)) != {expected}:
        raise InputError(
            f"{where} holds {' and '.join(found) or 'no key'}, where gpuwright_{signer}_key_fingerprint "
            f"expects {expected}."
        )


def node_images(settings: Settings, gpu: bool, version: str | None) -> list[str]:
    """As the inventory names them."""
    given, names = settings.as_given, []
    if gpu:
        names += [given.cuda_image, given.tensorflow_image]
        names += [given.nvidia_plugin_image] if modes.pods_per_card(given) else []
        names += [*_users_images(given), *given.bundle_images]
    if given.second_scheduler:
        names.append(second_scheduler.image_for(given.scheduler_image, version)[0])
    return list(dict.fromkeys(map(canonical, names)))


def _users_images(settings: Settings) -> Iterator[str]:
    spaces = [Blueprint(name, spec, settings) for name, spec in settings.workspaces.items()]
    if settings.gateway or any(one.spec.kind == "jupyter" for one in spaces):
        yield settings.gateway_image
        yield from (kernel.image for kernel in settings.all_kernels().values() if kernel.image)
    for one in spaces:
        yield one.image
        if one.spec.kind == "jupyter":
            yield from (kernel.image for kernel in one.kernels.values() if kernel.image)
        elif one.spec.kind == "code-server":
            yield settings.code_server_image


def host_images(machine: Machine, version: str | None) -> Iterator[tuple[Docker | Containerd, list[str]]]:
    """The third parties' images that each of a host's runtimes needs."""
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


def plan_images(machine: Machine) -> Planned:
    yield from images.plan(machine)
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


def held(machine: Machine, runtime: Docker | Containerd) -> set[str]:
    """Docker lists short names, and both list some that are none."""
    names = set()
    for name in machine.survey.stock.images.get(runtime.kind, ()) if machine.survey.stock else ():
        with contextlib.suppress(InputError):
            names.add(canonical(name))
    return names


def plan_push(world: World) -> Planned:
    settings, architectures = world.inventory.settings, images.architectures(world.cluster.nodes)
    if not settings.bundle:
        yield from images.plan_push(world)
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


def require(bundle: Bundle, names: Sequence[str], architectures: Sequence[str]) -> None:
    has = {(one.name, one.architecture) for one in bundle.manifest.images}
    if lacks := [f"{name} for {one}" for name in names for one in architectures if (name, one) not in has]:
        raise InputError(f"the bundle {bundle.folder} lacks {', '.join(lacks)}. {AGAIN}")


def without_downloads(machine: Machine, planned: Planned) -> Planned:
    """A host's changes with each download taken from the bundle, or an error that names it."""
    for item in planned:
        if not isinstance(item, Change):
            yield item
            continue
        actions = [new for action in item.actions for new in _instead(machine, action)]
        if actions or not item.actions:
            yield replace(item, actions=actions)


def must_join(machine: Machine) -> bool:
    return machine.settings.cluster and not machine.survey.membership.joined


def images_once_joined(machine: Machine) -> Planned:
    """What the images step will take for a host that has no kubelet yet."""
    if must_join(machine):
        settings, architecture = machine.settings, support.architecture(machine)
        bundle = bundle_of(settings)
        names = [
            own_image(settings),
            *node_images(settings, machine.is_gpu, bundle.manifest.kubernetes_version),
        ]
        require(bundle, names, [architecture])
        yield Change("load images", "", [LoadBundled(name, name, architecture, {}) for name in names])


def _instead(machine: Machine, action: Action) -> Iterator[Action]:
    match action:
        case model.GuardedEdit() if action.daemon["kind"] == "apt":
            pass  # A source that cannot be reached would trouble every later `apt update`.
        case model.RefreshSource() | model.RefreshSources() | FindDriver():
            pass
        case model.InstallPackages():
            wanted = pins(action.packages, "apt")
            fitting = [one for one in _sets(machine) if all(fnmatch.filter(one.pins, pin) for pin in wanted)]
            chosen = _choose(machine, fitting, ", ".join(wanted))
            yield InstallBundled(chosen, [fnmatch.filter(chosen.pins, pin)[0] for pin in wanted])
        case InstallDriver():
            fitting = [one for one in _sets(machine) if one.order == order_key(action.order)]
            chosen = _choose(machine, fitting, f"NVIDIA's driver {order_key(action.order)}")
            yield InstallBundled(chosen, chosen.pins, replacing=True)
        case model.LoadImage():
            bundle, image = bundle_of(machine.settings), own_image(machine.settings)
            require(bundle, [image], [action.architecture])
            yield LoadBundled(image, action.reference, action.architecture, action.runtime)
        case _:
            yield action


def _sets(machine: Machine) -> list[PackageSet]:
    if machine.manager != "apt":
        raise InputError(f"{NO_RPM} {_OTHERWISE}")
    return [one for one in bundle_of(machine.settings).manifest.packages if one.system == system_of(machine)]


def _choose(machine: Machine, sets: Sequence[PackageSet], what: str) -> PackageSet:
    stock, folder = machine.survey.stock, bundle_of(machine.settings).folder
    lacking = [sorted(set(one.relies_on) - set(stock.packages)) if stock else [] for one in sets]
    if [] in lacking:
        return sets[lacking.index([])]
    missing = f"{', '.join(lacking[0])}, which this host needs for {what}" if sets else what
    raise InputError(f"the bundle {folder} lacks {missing}, on {system_of(machine)}. {AGAIN}")
