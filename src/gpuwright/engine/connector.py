"""The connector that pyinfra loads. An installation records this path, so it must not move."""

from gpuwright.controller.engines.pyinfra.connector import OpenSSHConnector

__all__ = ["OpenSSHConnector"]
