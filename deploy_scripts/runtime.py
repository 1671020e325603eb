"""Add the nvidia runtime to Docker and containerd."""

from gpuwright.engine import deploys

deploys.step("runtime")
