"""This machine's apt on a state of its own, so that it can look at Debian's archive and change nothing."""

import re
import subprocess
from pathlib import Path

from gpuwright.host.apt import ARCHIVE_FILES
from gpuwright.host.system import read_text

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def mirror():
    """The one that this machine uses, if it runs Debian."""
    listed = re.search(r"(?m)^[^#]*?(https?://\S+/debian)/?\s", "\n".join(map(read_text, ARCHIVE_FILES)))
    return listed.group(1) if listed else "http://deb.debian.org/debian"


def configure(folder: Path, suite: str, status: str = "") -> dict[str, str]:
    """The environment for it. Of this machine's settings it keeps only the proxies, and so runs no hooks."""
    for name in ("lists/partial", "archives/partial", "sources.list.d", "empty"):
        (folder / name).mkdir(parents=True)
    (folder / "status").write_text(status)
    stanza = f"Types: deb\nURIs: {mirror()}\nSuites: {suite}\nComponents: main\nSigned-By: {KEYRING}\n"
    (folder / "sources.list.d/debian.sources").write_text(stanza)
    settings = {
        "Dir::Etc::main": "/dev/null",
        "Dir::Etc::sourcelist": "/dev/null",
        "Dir::Etc::preferences": "/dev/null",
        "Dir::Etc::parts": folder / "empty",
        "Dir::Etc::preferencesparts": folder / "empty",
        "Dir::Etc::sourceparts": folder / "sources.list.d",
        "Dir::State::status": folder / "status",
        **dict.fromkeys(("Dir::State", "Dir::Cache", "Dir::Log"), folder),
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",
    }
    own = subprocess.run(["apt-config", "dump", "Acquire"], capture_output=True, text=True, check=True).stdout
    lines = [line for line in own.splitlines() if line.startswith("Acquire::http")]
    lines += [f'{name} "{value}";' for name, value in settings.items()]
    (folder / "apt.conf").write_text("\n".join(lines) + "\n")
    return {"APT_CONFIG": str(folder / "apt.conf")}
