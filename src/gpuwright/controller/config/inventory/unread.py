"""Find the files in group_vars and host_vars that hold settings, but that Ansible silently ignores."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ansible.parsing.dataloader import DataLoader

from gpuwright.controller.config.settings import PREFIX

# Notepad adds .txt. Other endings, such as .bak, switch a file off on purpose.
_MEANT_TO_BE_READ = re.compile(r"(.+?)(\.ya?ml|\.json|\.txt)+", re.IGNORECASE)
_SETTING = re.compile(rf'(?m)^\s*"?{PREFIX}'.encode())
_BYTES_SEARCHED = 1 << 20


def warnings(
    sources: Sequence[str], groups: Mapping[str, Sequence[str]], loader: DataLoader
) -> Iterator[str]:
    """Yield a warning for each ignored file with settings next to the inventory's ``sources``."""
    for source in map(Path, filter(os.path.exists, sources)):  # A source can be a list of hosts.
        base = source if source.is_dir() else source.parent
        for folder, names in ((base / "group_vars", set(groups)), (base / "host_vars", set(groups["all"]))):
            for file in sorted(folder.absolute().glob("*")):
                found = _MEANT_TO_BE_READ.fullmatch(file.name)
                if not found or found[1] not in names:
                    continue
                read = [Path(one) for one in loader.find_vars_files(str(file.parent), found[1])]
                if file not in read and _has_settings(file):
                    remedy = _remedy(file, found[1])
                    yield f"Ansible does not read {file}, so its settings have no effect. {remedy}"


def _has_settings(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return bool(_SETTING.search(stream.read(_BYTES_SEARCHED)))
    except OSError:
        return False


def _remedy(file: Path, name: str) -> str:
    if file.with_name(name).is_dir():  # As in kubespray's sample. The folder hides the file.
        return f"Move it to {name}/gpuwright.yml."
    return f"Keep one file for {name}, named {name}.yml."
