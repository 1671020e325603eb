# Written by scripts/generate.py. Edit the step in src/, not this file.
"""Roll out the device plugin."""

from gpuwright.engine import deploys

deploys.step("device_plugin")
