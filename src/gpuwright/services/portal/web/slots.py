"""The origins from which workspaces are served. Each open notebook of one person has a slot of its own."""

from yarl import URL

from gpuwright.services.portal.state import Portal
from gpuwright.shared.errors import InputError
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults
from gpuwright.shared.workspaces.portal_settings import SLOTS
from gpuwright.shared.workspaces.status import Status

ENTRANCE = "/.gpuwright/enter"


def origin(settings: WorkspaceDefaults, host: str, here: int, slot: int) -> URL:
    """Return a slot's origin, for a browser that knows the slot ``here`` as ``host``. The portal is 0."""
    seen = URL(f"https://{host}")
    if settings.behind_ingress:
        return seen.with_host(settings.slot_host(slot))
    return seen.with_port((seen.port or 443) - here + slot)


def assign(portal: Portal, workspace: Status) -> int:
    """Return the workspace's slot. It never takes that of another running workspace of the same person."""
    user, view = str(workspace.user), portal.view
    taken = portal.store.slots(user)
    running = {one.name for one in view.workspaces_of(user) if one.state not in ("stopped", "deleted")}
    choices = [slot for slot, name in taken.items() if name == workspace.name]
    choices += [slot for slot in range(1, SLOTS + 1) if slot not in taken]
    choices += [slot for slot, name in taken.items() if name not in running]
    if not choices:
        raise InputError(
            f"You can have {SLOTS} workspaces open at once. Stop one of {', '.join(taken.values())}."
        )
    portal.store.set_slot(user, choices[0], workspace.name)
    portal.people.review_connections()
    return choices[0]
