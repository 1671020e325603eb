"""The program that runs on a lab host as k3s or rke2. It imports nothing of gpuwright's.

Its behaviour follows the source of k3s-io/k3s and rancher/rke2. Each module names the part that it follows.
"""
