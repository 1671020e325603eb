"""Try every layer with real workloads."""

from gpuwright.engine import deploys

deploys.step("verify")
