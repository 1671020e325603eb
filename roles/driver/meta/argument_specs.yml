---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Install or upgrade NVIDIA's driver on the GPU hosts.
    options:
      gpuwright_driver_version:
        description: A branch, such as 580, or an exact version. A working driver that differs is replaced.
          Without it, only a host that has no driver gets one.
        type: str
      gpuwright_driver_modules:
        description: The kernel modules of a driver that is installed. Without it, the cards decide.
        type: str
      gpuwright_driver_repository:
        description: 'For the RHEL family: NVIDIA''s CUDA repositories, or a mirror.'
        type: str
        default: https://developer.download.nvidia.com/compute/cuda/repos
      gpuwright_driver_key_fingerprint:
        description: The fingerprint that this repository's key must have.
        type: str
        default: 610C7B14E068A878070DA4E99CD0A493D42D0685
      gpuwright_reboot_timeout:
        description: Seconds for a host to be back after a reboot, and again for its Node to be ready.
        type: int
        default: 900
