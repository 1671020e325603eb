"""The systemd unit, filled in for this installation."""

import getpass
import os
import re
import sys
from collections.abc import Sequence
from importlib import resources

from gpuwright.shared.errors import InputError


def _word(text: str) -> str:
    """Quote an argument so that systemd expands nothing in it."""
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text).replace("%", "%%").replace("$", "$$")
    return escaped if re.fullmatch(r"[\w/.,=:@+-]+", text) else f'"{escaped}"'


def text(options: Sequence[str]) -> str:
    """Return the unit file.

    The service runs in the current folder, so relative paths and ansible.cfg keep their meaning.
    """
    values = {
        "COMMAND": " ".join(map(_word, [sys.executable, "-P", "-m", "gpuwright", "autoscale", *options])),
        "FOLDER": os.getcwd().replace("%", "%%"),
        "USER": getpass.getuser(),
    }
    if not all(value.isprintable() for value in values.values()):
        raise InputError("A unit cannot hold a path or an option with a line break or a control character.")
    template = (resources.files(__package__) / "gpuwright-autoscale.service").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template)
