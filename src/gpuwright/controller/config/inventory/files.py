"""Load the files of an inventory, with limits on their size and depth."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import yaml
from ansible.parsing import vault
from ansible.parsing.dataloader import DataLoader

from gpuwright.controller.config.inventory.faults import VAULT_ADVICE, place
from gpuwright.controller.config.inventory.origins import Origin
from gpuwright.shared.errors import InputError

_ALLOWED_DEVICES = (os.devnull, "/dev/stdin", "/dev/tty")
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 1_000_000


class Loader(DataLoader):  # type: ignore[misc]
    """A loader that accepts files saved by Windows editors, and refuses those too costly to load."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.max_bytes, self.last_file = max_bytes, ""

    def _get_file_contents(self, file_name: str) -> tuple[bytes, bool]:
        self.last_file = path = os.path.abspath(self.path_dwim(file_name))
        require_size(path, self.max_bytes)
        try:
            content, shown = super()._get_file_contents(file_name)
            encoding = json.detect_encoding(content)
            if encoding in ("utf-8-sig", "utf-16", "utf-32"):  # The file has a byte order mark.
                content, was_plain = self._decrypt_if_vault_data(content.decode(encoding).encode())
                shown = shown and was_plain
            if "\0" in re.sub(rb"[#;].*", b"", content).decode():  # A comment may be in any encoding.
                raise UnicodeError
        except vault.AnsibleVaultError:
            raise InputError(f"{path} cannot be decrypted. {VAULT_ADVICE}") from None
        except UnicodeError:
            raise InputError(f"{path} has an unknown text encoding. Save it as UTF-8.") from None
        if odd := re.search(rb"(?m)^ *[\w-]+:\xc2\xa0", content):
            line = content.count(b"\n", 0, odd.start()) + 1
            raise InputError(f"{place(path, line)}a no-break space follows the colon. Use a plain space.")
        return Origin(path=path).tag(content), shown

    def load(self, data: str, file_name: str | None = None, *more: Any, **named: Any) -> Any:
        with contextlib.suppress(yaml.YAMLError, UnicodeError):  # Ansible explains these better.
            _check_expansion(file_name, "".join(data))
        return super().load(data, file_name, *more, **named)


def require_size(path: str, max_bytes: int) -> None:
    """Raise InputError if the file is too large, or is a device, which may never end."""
    file = Path(path)
    if (file.is_char_device() and path not in _ALLOWED_DEVICES) or file.is_block_device():
        raise InputError(f"{path} is a device. Give a file.")
    if file.is_file() and file.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 20} MiB, the most that gpuwright reads.")


def _check_expansion(path: str | None, text: str) -> None:
    """Raise InputError if the YAML is nested too deep, or its aliases expand too far.

    This counts the parser's events, so nothing is expanded in memory.
    """
    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    total = aliased = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        total += 1
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, total))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # An alias within its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
        if len(enclosing) > MAX_DEPTH or aliased > MAX_ALIASED_VALUES:
            deep = len(enclosing) > MAX_DEPTH
            cause = f"nested over {MAX_DEPTH} deep" if deep else "its aliases expand to over a million values"
            line = event.start_mark.line + 1 if event.start_mark else None
            raise InputError(f"{place(path, line)}{cause}.")
