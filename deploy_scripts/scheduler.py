"""Point each kube-scheduler at the extender."""

from gpuwright.engine import deploys

deploys.step("scheduler")
