"""Undoes the `images` step."""

from gpuwright.controller.planning import bundles
from gpuwright.controller.planning.model import UnloadImages
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.planning.undo_files import nothing_left, undone
from gpuwright.controller.planning.undo_scope import Scope
from gpuwright.shared.changes import Change, Planned, diff


def plan(scope: Scope, machine: Machine) -> Planned:
    yield from _bundled_images(scope, machine)
    entries = [entry for entry in scope.on_host(machine, "images") if not entry.daemon_kind]
    runtime = machine.kubelet_runtime
    loaded = {entry.image for entry in entries}
    present = [name for name in (runtime.images if runtime else ()) if scope.everything or name in loaded]
    if runtime and present:
        unload = UnloadImages(present, runtime.model_dump(include={"kind", "address"}))
        yield Change(
            "delete gpuwright's image", diff("images", "\n".join(present), ""), [unload, undone(entries)]
        )
    elif entries:
        yield nothing_left(entries)


def _bundled_images(scope: Scope, machine: Machine) -> Planned:
    """Plan to delete the third-party images from a bundle. They are pinned, so nothing else would."""
    for kind, daemon in (("docker", machine.survey.docker), ("containerd", machine.survey.containerd)):
        entries = [entry for entry in scope.on_host(machine, "images") if entry.daemon_kind == kind]
        present = sorted(bundles.held(machine, daemon) & {entry.image for entry in entries}) if daemon else []
        if daemon and present:
            unload = UnloadImages(present, daemon.model_dump(include={"kind", "address"}), ours=False)
            yield Change(
                f"delete the bundle's images from {kind}",
                diff(f"{kind}'s images", "\n".join(present), ""),
                [unload, undone(entries)],
                warnings=["A pod of your own that names one of them will have to pull it."],
            )
        elif entries:
            yield nothing_left(entries)
