"""Runs CUDA programs under the limit library outside Kubernetes, on real or simulated cards."""
