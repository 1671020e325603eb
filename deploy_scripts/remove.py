"""Remove all that gpuwright installed."""

from gpuwright.engine import deploys

deploys.remove()
