"""Find the values that need quotes: text such as 1.10, 007 or yes, which is read as 1.1, 7 or true."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.parsing.dataloader import DataLoader
from pydantic import BaseModel

from gpuwright.controller.config.inventory.faults import place
from gpuwright.controller.config.inventory.origins import Origin
from gpuwright.controller.config.settings import PREFIX, Settings, is_setting


class Checker:
    """Compares the settings of each host with the lines that they were read from."""

    def __init__(self, loader: DataLoader) -> None:
        self._lines = functools.cache(lambda path: loader.get_text_file_contents(path).split("\n"))
        # Hosts share the values of their groups, which are checked only once.
        self._checked: dict[str, Any] = {}

    def warnings(self, written: Mapping[str, Any], settings: Settings) -> Iterator[str]:
        """Yield a warning for each value that needs quotes, without showing the value.

        ``written`` is a host's variables before templating.
        """
        for name, value in written.items():
            if is_setting(name) and self._checked.get(name) is not value:
                self._checked[name] = value
                yield from self._walk([name], value, getattr(settings, name.removeprefix(PREFIX), None))

    def _walk(self, keys: list[Any], value: Any, used: Any) -> Iterator[str]:
        if isinstance(value, Mapping) and isinstance(used, Mapping | BaseModel):
            parts = used if isinstance(used, Mapping) else vars(used)
            for key, item in value.items():
                yield from self._walk([*keys, key], item, parts.get(str(key)))
        elif isinstance(value, list) and isinstance(used, list | tuple):
            for number, (item, part) in enumerate(zip(value, used, strict=False)):
                yield from self._walk([*keys, number], item, part)
        elif isinstance(value, int | float) and used in (json.dumps(value), str(value)):
            origin = Origin.get_tag(value) or Origin.get_tag(keys[-1])  # A boolean has no origin tag.
            if origin and origin.path and origin.line_num:
                line = "".join(self._lines(origin.path)[origin.line_num - 1 : origin.line_num])
                key = rf"""{re.escape(keys[-1])}["']?\s*[:=]\s*["']?""" if isinstance(keys[-1], str) else ""
                if not re.search(rf"(?<![\w.+-]){key}{re.escape(used)}(?![\w.:])", line):
                    kind = "a boolean" if isinstance(value, bool) else "a number"
                    yield (
                        f"{place(origin.path, origin.line_num)}{'.'.join(map(str, keys))} is read as {kind}, "
                        "which changes its text. Put the value in quotes."
                    )
