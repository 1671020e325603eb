# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Give no card without a booking."""

from gpuwright.engine import deploys

deploys.step("booking")
