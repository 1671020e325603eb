---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Install NVIDIA's container toolkit on the GPU hosts.
    options:
      gpuwright_toolkit_repository:
        description: NVIDIA's package repository, or a mirror with the same layout.
        type: str
        default: https://nvidia.github.io/libnvidia-container
      gpuwright_toolkit_key_fingerprint:
        description: The fingerprint that the repository's key must have.
        type: str
        default: C95B321B61E88C1809C4F759DDCAE044F796ECB0
      gpuwright_toolkit_version:
        description: The container toolkit's package version. If left at the default, a newer installed
          version is kept.
        type: str
        default: 1.20.2-1
      gpuwright_nvidia_docker2_version:
        description: The version of nvidia-docker2, for hosts that run Docker.
        type: str
        default: 2.14.0-1
