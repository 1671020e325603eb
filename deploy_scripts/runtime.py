# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Add the nvidia runtime to Docker and containerd."""

from gpuwright.engine import deploys

deploys.step("runtime")
