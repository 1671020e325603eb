# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Keep the declared workspaces."""

from gpuwright.engine import deploys

deploys.step("workspaces")
