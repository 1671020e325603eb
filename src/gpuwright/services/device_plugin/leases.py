"""Which containers of an on-demand node may use their shares now. Pure bookkeeping.

The leases on a card never exceed its real memory. Requests are served in order, so none is starved.
"""

from collections import Counter
from collections.abc import Iterable

from gpuwright.services.device_plugin.grants import Grant


class Leases:
    def __init__(self, held: Iterable[Grant] = ()) -> None:
        self.held = {grant.name: grant for grant in held}
        self._queue: dict[str, Grant] = {}

    def names(self) -> set[str]:
        """Return the grants that have a lease or wait for one."""
        return {*self.held, *self._queue}

    def ask(self, grant: Grant) -> None:
        if grant.name not in self.held:
            self._queue.setdefault(grant.name, grant)

    def end(self, name: str) -> None:
        """End a lease, or withdraw the request for one."""
        self.held.pop(name, None)
        self._queue.pop(name, None)

    def admit(self) -> None:
        """Move each request that can be served now to ``held``."""
        taken = Counter[str]()
        for grant in self.held.values():
            taken.update(dict.fromkeys(grant.cards, grant.share_mib))
        awaited: set[str] = set()
        for name, grant in list(self._queue.items()):
            fits = all(taken[card] + grant.share_mib <= size for card, size in grant.cards.items())
            if fits and awaited.isdisjoint(grant.cards):
                self.held[name] = self._queue.pop(name)
                taken.update(dict.fromkeys(grant.cards, grant.share_mib))
            else:
                awaited.update(grant.cards)
