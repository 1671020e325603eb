"""Roll out the Jupyter gateway."""

from gpuwright.engine import deploys

deploys.step("gateway")
