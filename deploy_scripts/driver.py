"""Install or upgrade NVIDIA's driver on the GPU hosts."""

from gpuwright.engine import deploys

deploys.step("driver")
