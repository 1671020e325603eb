"""A limit on host ranges such as gpu[1:9], which Ansible would expand however long they are."""

import contextlib
import math
import re
from collections.abc import Iterator

from ansible.plugins import inventory as plugins

from gpuwright.controller.config.inventory.files import Loader
from gpuwright.shared.errors import InputError

MAX_HOSTS = 50_000


@contextlib.contextmanager
def limited(loader: Loader) -> Iterator[None]:
    """Refuse an inventory whose ranges name more than ``MAX_HOSTS`` hosts, before they are expanded."""
    expand, seen = plugins.expand_hostname_range, set[str]()

    def checked(pattern: str) -> list[str]:
        names: list[str] = []
        if (size := _size(pattern)) <= MAX_HOSTS:
            seen.update(names := expand(pattern))
        if max(size, len(seen)) > MAX_HOSTS:
            raise InputError(
                f"{loader.last_file}: with {pattern[:80]}, its ranges name more than {MAX_HOSTS:,} hosts, "
                "the most that gpuwright reads. Check the range."
            )
        return names

    plugins.expand_hostname_range = checked
    try:
        yield
    finally:
        plugins.expand_hostname_range = expand


def _size(pattern: str) -> int:
    """Return how many names a pattern expands to. An invalid range is left for Ansible to report."""
    sizes = []
    for first, last, step in re.findall(r"\[(\w*):(\w+)(?::(\d+))?\]", pattern):
        with contextlib.suppress(ValueError, TypeError, ZeroDivisionError):
            span = ord(last) - ord(first) if last.isalpha() else int(last) - int(first or 0)
            sizes.append(abs(span) // int(step or 1) + 1)
    return math.prod(sizes)
