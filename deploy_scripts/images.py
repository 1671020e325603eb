"""Build gpuwright's image and get it onto the nodes."""

from gpuwright.engine import deploys

deploys.step("images")
