"""Roll out the scheduler extender."""

from gpuwright.engine import deploys

deploys.step("extender")
