# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Label the GPU Nodes."""

from gpuwright.engine import deploys

deploys.step("labels")
