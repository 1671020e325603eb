"""Write the README's picture from real commands. Run it with .venv/bin/python, after `gpuwright demo`."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gpuwright.lab import Lab

PICTURE = Path(__file__).resolve().parents[1] / "docs/run.svg"
WIDTH = 110

console = Console(record=True, width=WIDTH, file=io.StringIO())
environment = {
    **os.environ,
    "GPUWRIGHT_INVENTORY": str(Lab().inventory),
    "FORCE_COLOR": "1",
    "COLUMNS": str(WIDTH),
}
for words in (["verify", "--limit", "gpu1"], ["inspect"]):
    printed = subprocess.check_output([sys.executable, "-m", "gpuwright", *words], env=environment, text=True)
    console.print(Text(f"$ gpuwright {' '.join(words)}", "bold green"), Text.from_ansi(printed), "", sep="\n")
# Rich's template would have the reader's browser fetch a font.
PICTURE.write_text(re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="gpuwright"), flags=re.DOTALL))
