"""Label the GPU Nodes for sharing."""

from gpuwright.engine import deploys

deploys.step("labels")
