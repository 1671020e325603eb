"""A JSON or YAML value together with the place where it is written."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass
class Node:
    value: Any
    start: int
    end: int
    # Empty for scalars and aliases, which can only be replaced as a whole.
    entries: list["Entry"] = field(default_factory=list)
    # Written between brackets, as opposed to by indentation.
    flow: bool = False


class Entry(NamedTuple):
    """A member of a mapping, starting at its key, or an item of a list, starting at its dash if any."""

    key: str | int
    start: int
    node: Node
