"""Undo one change to plain data, in a later version that holds other changes too."""

import json
from collections import Counter
from collections.abc import Hashable
from typing import Any

from gpuwright.shared.names import EXTENDER_PATH

# Stands for a key or an item that is not there.
ABSENT: Any = object()

# The members of these tables work only when complete: Docker's and containerd's runtimes, registry hosts.
_TABLES_OF_UNITS = ("runtimes", "host")
# The field that identifies an item of each list, even if its other fields change.
_NAMED_BY = {"containers": "name", "volumes": "name", "volumeMounts": "mountPath", "extenders": "urlPrefix"}


def undo(before: Any, after: Any, current: Any, name: str = "") -> Any:
    """Return ``current`` without the change from ``before`` to ``after``. ``name`` is their parent key."""
    if before == after:
        return current
    if current == after:
        return before
    if isinstance(after, dict) and isinstance(current, dict):
        result: Any = _undo_mapping(before if isinstance(before, dict) else {}, after, current, name)
    elif isinstance(after, list) and isinstance(current, list):
        result = _undo_list(before if isinstance(before, list) else [], after, current, name)
    else:
        return current
    return before if not result and (before is ABSENT or before is None) else result


def _undo_mapping(
    before: dict[str, Any], after: dict[str, Any], current: dict[str, Any], name: str
) -> dict[str, Any]:
    result = {}
    for key in current | before:
        old, ours, now = (version.get(key, ABSENT) for version in (before, after, current))
        adopted = name in _TABLES_OF_UNITS and old is ABSENT and now != ours
        if (value := now if adopted else undo(old, ours, now, key)) is not ABSENT:
            result[key] = value
    return result


def _undo_list(before: list[Any], after: list[Any], current: list[Any], name: str) -> list[Any]:
    old, ours, now = (_identified(items, name) for items in (before, after, current))
    result = {}
    for identity, item in now.items():
        if identity not in ours:
            result[identity] = item
        elif identity in old:
            # An extender that ours replaced is another program, which takes none of our entry's settings.
            replaced = name == "extenders" and old[identity] != ours[identity]
            result[identity] = old[identity] if replaced else undo(old[identity], ours[identity], item)
    order, position = list(result), 0
    for identity, item in old.items():
        if identity not in ours and identity not in result:
            result[identity] = item
            order.insert(position, identity)
        if identity in result:
            position = order.index(identity) + 1
    return [result[identity] for identity in order]


def _identified(items: list[Any], name: str) -> dict[Hashable, Any]:
    """Return the items, keyed by what identifies each. Duplicates are numbered."""
    seen: Counter[str] = Counter()
    identified: dict[Hashable, Any] = {}
    for item in items:
        mark = item.get(_NAMED_BY[name], item) if name in _NAMED_BY and isinstance(item, dict) else item
        if name == "extenders" and str(mark).rstrip("/").endswith(EXTENDER_PATH):
            mark = EXTENDER_PATH
        text = json.dumps(mark, sort_keys=True, default=repr)
        seen[text] += 1
        identified[text, seen[text]] = item
    return identified
