"""Make a cluster of bare hosts, and join those that are missing."""

from gpuwright.engine import deploys

deploys.step("cluster")
