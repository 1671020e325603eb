"""Install NVIDIA's container toolkit on the GPU hosts."""

from gpuwright.engine import deploys

deploys.step("toolkit")
