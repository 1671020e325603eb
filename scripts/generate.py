"""Write the files that follow from the steps, the settings and pyproject.toml. With --check, only compare.

Run it with .venv/bin/python.
"""

import sys

from generators import playbooks, plugin, reference, roles
from generators.formatting import ROOT


def main() -> None:
    stale = {
        name: text
        for module in (reference, roles, playbooks, plugin)
        for name, text in module.files()
        if not (ROOT / name).exists() or (ROOT / name).read_text() != text
    }
    if "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(stale)}. Run .venv/bin/python scripts/generate.py." if stale else 0)
    for name, text in stale.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)


if __name__ == "__main__":
    main()
