# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Set up the teams and their queue."""

from gpuwright.engine import deploys

deploys.step("teams")
