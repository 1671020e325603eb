"""Turn the GPU machines of a Kubernetes cluster into a shared GPU platform, over SSH."""

__version__ = "0.1.0"
