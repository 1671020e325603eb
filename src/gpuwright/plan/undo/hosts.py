"""Undoing the steps that run on hosts."""

import json
from collections.abc import Sequence
from dataclasses import replace

from gpuwright import names
from gpuwright.edits.docker import needs_restart, spell_out_defaults
from gpuwright.edits.nvidia import BINARY
from gpuwright.edits.scheduler import SCHEDULER_CONFIG, without_extender
from gpuwright.errors import GpuwrightError
from gpuwright.objects import gateway, nvidia_plugin, sharing, workspace
from gpuwright.plan import bundled, harm
from gpuwright.plan import runtime as runtime_plan
from gpuwright.plan import scheduler as scheduler_plan
from gpuwright.plan.model import (
    Action,
    Change,
    Disruption,
    FileEdit,
    ForgetJournal,
    GuardedEdit,
    InstallPackages,
    Note,
    Planned,
    PurgePackages,
    Record,
    UnloadImages,
    diff,
)
from gpuwright.plan.undo import device_nodes
from gpuwright.plan.undo.files import numbers, reverted
from gpuwright.plan.undo.scope import Scope
from gpuwright.settings import Settings
from gpuwright.survey import NVIDIA_DOCKER2, Docker, JournalEntry, Machine

_TOOLKIT = "nvidia-container-toolkit"


def _undone(entries: Sequence[JournalEntry]) -> Record:
    return Record({"undoes": numbers(entries)})


def _nothing_left(entries: Sequence[JournalEntry]) -> Change:
    return Change(f"note that nothing is left of '{entries[-1].summary}'", "", [_undone(entries)])


def _diffs(edits: Sequence[FileEdit]) -> str:
    return "".join(edit.diff for edit in edits)


def scheduler(scope: Scope, machine: Machine) -> Planned:
    if not (entries := scope.on_host(machine, "scheduler")):
        return
    edits, warnings = reverted(machine, entries)
    path = scheduler_plan.manifest_path(machine)
    manifest = next((edit.after for edit in edits if edit.path == path), machine.file(path))
    if isinstance(manifest, bytes) and SCHEDULER_CONFIG.encode() in manifest:
        edits = [_without_extender(edit) if edit.after is None else edit for edit in edits]
    if not edits:
        yield _nothing_left(entries)
        return
    edits.sort(key=lambda edit: edit.path != path)  # No manifest may name a file that is gone.
    undo = GuardedEdit(edits, scheduler_plan.daemon(machine, edits, None, None), numbers(entries))
    yield Change("restore kube-scheduler's files", _diffs(edits), [undo], Disruption.RESTART, warnings)


def _without_extender(edit: FileEdit) -> FileEdit:
    """kubeadm wrote this manifest from its record, so the file that it names has to stay."""
    return replace(edit, after=without_extender(edit.before or b""))


def images(scope: Scope, machine: Machine) -> Planned:
    yield from _bundled_images(scope, machine)
    entries = [entry for entry in scope.on_host(machine, "images") if not entry.daemon_kind]
    runtime = machine.kubelet_runtime
    loaded = {entry.image for entry in entries}
    present = [name for name in (runtime.images if runtime else ()) if scope.everything or name in loaded]
    if runtime and present:
        unload = UnloadImages(present, runtime.model_dump(include={"kind", "address"}))
        yield Change(
            "delete gpuwright's image", diff("images", "\n".join(present), ""), [unload, _undone(entries)]
        )
    elif entries:
        yield _nothing_left(entries)


def _bundled_images(scope: Scope, machine: Machine) -> Planned:
    """The third parties' images that came from a bundle. They are pinned, so nothing else would free them."""
    for kind, daemon in (("docker", machine.survey.docker), ("containerd", machine.survey.containerd)):
        entries = [entry for entry in scope.on_host(machine, "images") if entry.daemon_kind == kind]
        present = sorted(bundled.held(machine, daemon) & {entry.image for entry in entries}) if daemon else []
        if daemon and present:
            unload = UnloadImages(present, daemon.model_dump(include={"kind", "address"}), ours=False)
            yield Change(
                f"delete the bundle's images from {kind}",
                diff(f"{kind}'s images", "\n".join(present), ""),
                [unload, _undone(entries)],
                warnings=["A pod of your own that names one of them will have to pull it."],
            )
        elif entries:
            yield _nothing_left(entries)


def runtime(scope: Scope, machine: Machine) -> Planned:
    yield from device_nodes.plan(scope, machine)
    for kind, daemon in (("docker", machine.survey.docker), ("containerd", machine.survey.containerd)):
        entries = [entry for entry in scope.on_host(machine, "runtime") if entry.daemon_kind == kind]
        edits, warnings = reverted(machine, entries)
        change = Change(f"restore {kind}'s configuration", _diffs(edits), (), warnings=warnings)
        if not edits:
            yield from [_nothing_left(entries)] if entries else ()
        elif daemon is None:
            if kind == "containerd" and machine.survey.kubelet:
                raise GpuwrightError("its containerd is not running, so a change to it cannot be checked.")
            if kind == "containerd":  # The survey finds it only through a running kubelet.
                warnings = [
                    *warnings,
                    "No kubelet runs, so containerd is not restarted. Restart it yourself.",
                ]
            unread = GuardedEdit(edits, {"kind": "none"}, numbers(entries))
            yield replace(change, actions=[unread], warnings=warnings)
        elif isinstance(daemon, Docker):
            yield _docker(machine, daemon, change, edits[0], entries)
        else:
            spec = runtime_plan.daemon(machine, daemon, "restart", default_runtime=None)
            undo = GuardedEdit(edits, spec, numbers(entries))
            change = replace(change, actions=[undo], disruption=Disruption.RESTART)
            yield harm.of_restart(machine, daemon, change)


def _docker(
    machine: Machine, docker: Docker, change: Change, edit: FileEdit, entries: list[JournalEntry]
) -> Change:
    assert edit.before is not None
    assert edit.after is None or isinstance(edit.after, bytes)
    if needs_restart(edit.path, edit.before, edit.after) or runtime_plan.has_flag_runtimes(docker):
        spec = runtime_plan.daemon(machine, docker, "restart", runtime=None, default_runtime=None)
        undo = GuardedEdit([edit], spec, numbers(entries))
        change = replace(change, actions=[undo], disruption=Disruption.RESTART)
        return harm.of_restart(machine, docker, change)
    spec = runtime_plan.daemon(machine, docker, "reload", runtime=None, default_runtime=None)
    actions: list[Action] = []
    # A reload passes over a key that has vanished, so Docker first reads a file that states its default.
    if interim := spell_out_defaults(edit.path, edit.after, edit.before):
        default = json.loads(interim).get("default-runtime")
        actions.append(
            GuardedEdit([replace(edit, after=interim)], {**spec, "default_runtime": default}, undoes=[])
        )
        edit = replace(edit, before=interim)
    actions.append(GuardedEdit([edit], spec, numbers(entries)))
    return replace(change, actions=actions, disruption=Disruption.RELOAD)


def toolkit(scope: Scope, machine: Machine) -> Planned:
    entries = scope.on_host(machine, "toolkit")
    installs, sources = [one for one in entries if one.packages], [one for one in entries if not one.packages]
    needed_by = _runtime_users(scope, machine) if installs else ""
    if needed_by:
        yield Note(f"The toolkit's packages stay, because {needed_by}. Run this again when that has changed.")
    elif installs:
        yield _packages(scope, machine, installs)
    edits, warnings = reverted(machine, sources)
    if edits:
        undo = GuardedEdit(edits, {"kind": "none"}, numbers(sources))
        yield Change(
            f"take NVIDIA's {machine.manager} repository out", _diffs(edits), [undo], warnings=warnings
        )
    elif sources:
        yield _nothing_left(sources)
    if scope.everything and machine.survey.has_journal and not needed_by:
        yield Change("delete gpuwright's journal", "", [ForgetJournal()])


def _originals(entries: Sequence[JournalEntry]) -> dict[str, str | None]:
    """Each package's version before the oldest of these entries; None where it was not installed."""
    return {name: version for entry in reversed(entries) for name, version in entry.packages.items()}


def _added(machine: Machine, entries: Sequence[JournalEntry]) -> list[str]:
    """The packages that these entries brought, and that nothing which stays depends on."""
    originals = _originals(entries)
    added = [name for name, was in originals.items() if was is None and name in machine.survey.packages]
    if _TOOLKIT in machine.survey.packages and _TOOLKIT not in added:
        # An upgrade of the site's own toolkit brought the others, and it needs them.
        return [name for name in added if name == NVIDIA_DOCKER2]
    return added


def _pods_that_go(scope: Scope, settings: Settings) -> tuple[str, ...]:
    """Return the name prefixes of the pods that this run deletes before it reaches the toolkit."""
    system = [f"{name}-" for name in (sharing.DEVICE_PLUGIN, sharing.EXTENDER, names.NODE_AGENT)]
    system.append(nvidia_plugin.PREFIX)
    users = []
    if not scope.limited:
        system.append(f"{names.SECOND_SCHEDULER}-")
        users += [f"{gateway.NAME}-", "kernel-"]
        # `remove` deletes every workspace, and `rollback` only declared ones.
        spaces = [""] if scope.everything else [f"{name}-" for name in settings.workspaces]
        users += map(workspace.object_name, spaces)
    starts = [f"kube-system/{one}" for one in system] + [f"{settings.namespace}/{one}" for one in users]
    # Docker does not record a pod's namespace.
    return (*starts, *(f"pod/{one}" for one in system + users))


def _runtime_users(scope: Scope, machine: Machine) -> str:
    """What would break if the runtime's binary went: containers cannot even be stopped without it."""
    if not set(_added(machine, scope.on_host(machine, "toolkit"))) - {NVIDIA_DOCKER2}:
        return ""
    if machine.survey.kubelet_stopped:
        return "its kubelet is stopped, so it is not known whether the node's runtime still uses them"
    going = _pods_that_go(scope, machine.settings)
    users = [
        one.name for one in machine.survey.containers if one.nvidia_runtime and not one.name.startswith(going)
    ]
    if users:
        return f"the nvidia runtime started {harm.listed(users)}"
    after = {edit.path: edit.after for edit in reverted(machine, scope.on_host(machine, "runtime"))[0]}
    for path in [path for path in machine.files if path.endswith((".toml", ".json"))]:
        content = after.get(path, machine.files[path])
        if isinstance(content, bytes) and BINARY.rpartition("/")[2].encode() in content:
            return f"{path} names the nvidia runtime"
    return ""


def _packages(scope: Scope, machine: Machine, entries: list[JournalEntry]) -> Change:
    """`remove` leaves a package that was there before at its newer version, which may have security fixes."""
    installed, originals = machine.survey.packages, _originals(entries)
    purge = _added(machine, entries)
    older = {
        name: version
        for name, version in originals.items()
        if version and not scope.everything and name in installed and installed[name].version != version
    }
    if not purge and not older:
        return _nothing_left(entries)
    actions: list[Action] = [PurgePackages(purge, set(purge) != {NVIDIA_DOCKER2})] if purge else []
    actions += [InstallPackages(older)] if older else []
    before = "\n".join(f"{name} {installed[name].version}" for name in [*purge, *older])
    after = "\n".join(f"{name} {version}" for name, version in older.items())
    change = Change(
        "restore the toolkit's packages", diff("packages", before, after), [*actions, _undone(entries)]
    )
    return harm.of_packages(machine, change) if older else change
