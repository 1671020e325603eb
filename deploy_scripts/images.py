# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Load gpuwright's image onto each node, or push it to the registry."""

from gpuwright.engine import deploys

deploys.step("images")
