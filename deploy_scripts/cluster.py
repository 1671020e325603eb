# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Make the cluster, or join the hosts that have gpuwright_cluster to it."""

from gpuwright.engine import deploys

deploys.step("cluster")
