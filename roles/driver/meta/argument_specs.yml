---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Install or upgrade NVIDIA's driver on the GPU hosts.
    options:
      gpuwright_driver_version:
        description: A driver branch, such as 580, or an exact version. A working driver of another version
          is replaced. If unset, a driver is installed only on hosts that have none.
        type: str
      gpuwright_driver_modules:
        description: The kind of kernel modules to install with a driver. If unset, it is chosen to suit
          the cards.
        type: str
      gpuwright_driver_repository:
        description: 'For the RHEL family: NVIDIA''s CUDA repositories, or a mirror.'
        type: str
        default: https://developer.download.nvidia.com/compute/cuda/repos
      gpuwright_driver_key_fingerprint:
        description: The fingerprint that the driver repository's key must have.
        type: str
        default: 610C7B14E068A878070DA4E99CD0A493D42D0685
      gpuwright_reboot_timeout:
        description: Seconds to wait for a host to return after a reboot, and again for its Node to be
          ready.
        type: int
        default: 900
