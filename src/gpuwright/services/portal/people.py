"""Who may use the portal, and in which teams. The inventory and the provider's groups both give members."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpuwright.services.portal.store import Store
from gpuwright.shared.workspaces.defaults import WorkspaceDefaults


@dataclass(frozen=True)
class Person:
    name: str
    teams: tuple[str, ...]
    is_admin: bool
    # Set if the request comes from inside this workspace. It may then use only that workspace's home.
    workspace: str | None = None


@dataclass(frozen=True, eq=False)
class _Connection:
    user: str
    is_allowed: Callable[[], bool]
    close: Callable[[], object]


class People:
    """``settings`` has every team's members in full, and no groups."""

    def __init__(self, store: Store, declared: WorkspaceDefaults) -> None:
        self._store = store
        self._connections: set[_Connection] = set()
        self.update(declared)

    def update(self, declared: WorkspaceDefaults | None = None) -> None:
        """Take in new settings or groups, and end the access of everybody who has lost it."""
        self._declared: WorkspaceDefaults = declared or self._declared
        self._teams, self._admins = self._roles(self._store.groups())
        members = defaultdict[str, list[str]](list)
        for user, own in self._teams.items():
            for team in own:
                members[team].append(user)
        teams = {
            name: team.model_copy(update={"members": tuple(members[name]), "groups": ()})
            for name, team in self._declared.teams.items()
        }
        self.settings = self._declared.model_copy(update={"teams": teams})
        # Somebody who has only not signed in for a while keeps their keys.
        in_teams, admins = self._roles(self._store.groups(current=False))
        for user in self._store.people() - in_teams.keys() - admins:
            self._store.forget(user)
            self._store.record("", "ended the access of", user, "They are in no team any more.")
        self.review_connections()

    def _roles(self, groups: dict[str, set[str]]) -> tuple[dict[str, list[str]], set[str]]:
        oidc, teams = self._declared.portal_oidc, defaultdict[str, list[str]](list)
        groups = groups if oidc else {}
        for name, team in self._declared.teams.items():
            by_group = [user for user, own in groups.items() if not own.isdisjoint(team.groups)]
            for user in dict.fromkeys((*team.members, *by_group)):
                teams[user].append(name)
        admins = {user for user, own in groups.items() if oidc and not own.isdisjoint(oidc.admin_groups)}
        return dict(teams), admins.union(self._declared.portal_admins)

    def named(self, user: str) -> Person | None:
        teams, is_admin = self._teams.get(user, ()), user in self._admins
        return Person(user, tuple(teams), is_admin) if teams or is_admin else None

    def keys_of(self, user: str) -> list[str]:
        declared = self.settings.people.get(user)
        return [*(declared.keys if declared else ()), *self._store.keys(user).values()]

    @contextmanager
    def connected(
        self, user: str, is_allowed: Callable[[], bool], close: Callable[[], object]
    ) -> Iterator[None]:
        """Note an open connection for the length of the block, so that it is closed when its access ends."""
        self._connections.add(connection := _Connection(user, is_allowed, close))
        try:
            yield
        finally:
            self._connections.discard(connection)

    def review_connections(self) -> None:
        for connection in list(self._connections):
            if not (self.named(connection.user) and connection.is_allowed()):
                connection.close()
