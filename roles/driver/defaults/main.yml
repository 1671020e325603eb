---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_driver_version: null  # noqa: var-naming[no-role-prefix]
gpuwright_driver_modules: null  # noqa: var-naming[no-role-prefix]
gpuwright_driver_repository: https://developer.download.nvidia.com/compute/cuda/repos  # noqa: var-naming[no-role-prefix]
gpuwright_driver_key_fingerprint: 610C7B14E068A878070DA4E99CD0A493D42D0685  # noqa: var-naming[no-role-prefix]
gpuwright_reboot_timeout: 900  # noqa: var-naming[no-role-prefix]
