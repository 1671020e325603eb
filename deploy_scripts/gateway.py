# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Roll out the Jupyter gateway."""

from gpuwright.engine import deploys

deploys.step("gateway")
