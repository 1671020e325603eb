# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Install or upgrade NVIDIA's driver on the GPU hosts."""

from gpuwright.engine import deploys

deploys.step("driver")
