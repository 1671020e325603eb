# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Roll out the portal."""

from gpuwright.engine import deploys

deploys.step("portal")
