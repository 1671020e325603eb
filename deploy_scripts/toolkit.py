# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Install NVIDIA's container toolkit on the GPU hosts."""

from gpuwright.engine import deploys

deploys.step("toolkit")
