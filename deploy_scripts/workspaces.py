"""Keep the declared workspaces."""

from gpuwright.engine import deploys

deploys.step("workspaces")
