"""Undo the last run that changed something."""

from gpuwright.engine import deploys

deploys.rollback()
