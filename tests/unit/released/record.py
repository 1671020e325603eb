"""`python -m tests.unit.released.record FOLDER` writes what a release promises into its folder."""

import sys
from pathlib import Path

from tests.unit.released import interface, outputs

if __name__ == "__main__":
    for name, lines in (("interface.txt", interface.names()), ("outputs.txt", outputs.lines())):
        Path(sys.argv[1], name).write_text("".join(f"{line}\n" for line in sorted(lines)))
