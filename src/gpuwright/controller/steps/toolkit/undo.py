"""Undoes the `toolkit` step."""

from collections.abc import Sequence

from gpuwright.controller.distributions import catalog as distributions
from gpuwright.controller.formats.edits.nvidia import BINARY
from gpuwright.controller.planning import harm
from gpuwright.controller.planning.model import (
    ForgetJournal,
    GuardedEdit,
    InstallPackages,
    PurgePackages,
)
from gpuwright.controller.planning.survey import NVIDIA_DOCKER2, TOOLKIT_CONFIG, JournalEntry, Machine
from gpuwright.controller.planning.undo_files import diffs_of, nothing_left, numbers, reverted, undone
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.controller.steps import own_pods
from gpuwright.shared.changes import Action, Change, Note, Planned, diff

_TOOLKIT = "nvidia-container-toolkit"


def plan(scope: Scope, machine: Machine) -> Planned:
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
            f"take NVIDIA's {machine.manager} repository out", diffs_of(edits), [undo], warnings=warnings
        )
    elif sources:
        yield nothing_left(sources)
    if scope.everything and machine.survey.has_journal and not needed_by:
        yield Change("delete gpuwright's journal", "", [ForgetJournal()])


def _originals(entries: Sequence[JournalEntry]) -> dict[str, str | None]:
    """Return each package's version before the oldest of these entries, or None if it was not installed."""
    return {name: version for entry in reversed(entries) for name, version in entry.packages.items()}


def _added(machine: Machine, entries: Sequence[JournalEntry]) -> list[str]:
    """Return the packages that these entries installed, except those that a remaining package needs."""
    originals = _originals(entries)
    added = [name for name, was in originals.items() if was is None and name in machine.survey.packages]
    if _TOOLKIT in machine.survey.packages and _TOOLKIT not in added:
        # An upgrade of the site's own toolkit installed the other packages, and it needs them.
        return [name for name in added if name == NVIDIA_DOCKER2]
    return added


def _runtime_users(scope: Scope, machine: Machine) -> str:
    """Say what still needs the nvidia runtime's binary, or return "" if nothing does.

    Without that binary, the containers that it started cannot even be stopped.
    """
    if not set(_added(machine, scope.on_host(machine, "toolkit"))) - {NVIDIA_DOCKER2}:
        return ""
    if machine.survey.kubelet_stopped:
        return "its kubelet is stopped, so it is not known whether the node's runtime still uses them"
    going = own_pods.deleted_first(scope, machine.settings)
    users = [
        one.name for one in machine.survey.containers if one.nvidia_runtime and not one.name.startswith(going)
    ]
    if users:
        return f"the nvidia runtime started {harm.listed(users)}"
    edits = reverted(machine, scope.on_host(machine, "runtime"))[0]
    if source := distributions.of(machine).needs_nvidia(machine, edits):
        return f"{source} makes nvidia the default runtime"
    after = {edit.path: edit.after for edit in edits}
    for path in [
        path for path in machine.files if path.endswith((".toml", ".json")) and path != TOOLKIT_CONFIG
    ]:
        content = after.get(path, machine.files[path])
        if isinstance(content, bytes) and BINARY.rpartition("/")[2].encode() in content:
            return f"{path} names the nvidia runtime"
    return ""


def _packages(scope: Scope, machine: Machine, entries: list[JournalEntry]) -> Change:
    """Return the change that restores the packages.

    `remove` does not downgrade a package that was there before: the newer version may have security fixes.
    """
    installed, originals = machine.survey.packages, _originals(entries)
    purge = _added(machine, entries)
    older = {
        name: version
        for name, version in originals.items()
        if version and not scope.everything and name in installed and installed[name].version != version
    }
    if not purge and not older:
        return nothing_left(entries)
    actions: list[Action] = [PurgePackages(purge, set(purge) != {NVIDIA_DOCKER2})] if purge else []
    actions += [InstallPackages(older)] if older else []
    before = "\n".join(f"{name} {installed[name].version}" for name in [*purge, *older])
    after = "\n".join(f"{name} {version}" for name, version in older.items())
    change = Change(
        "restore the toolkit's packages", diff("packages", before, after), [*actions, undone(entries)]
    )
    return harm.of_packages(machine, change) if older else change
