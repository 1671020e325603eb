# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Let mixed nodes offer whole cards."""

from gpuwright.engine import deploys

deploys.step("whole_cards")
