# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Point each kube-scheduler at the extender."""

from gpuwright.engine import deploys

deploys.step("scheduler")
