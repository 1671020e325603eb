"""Roll out the device plugin."""

from gpuwright.engine import deploys

deploys.step("device_plugin")
