"""Take everything of gpuwright's out."""

from gpuwright.engine import deploys

deploys.remove()
