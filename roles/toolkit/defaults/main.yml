---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_toolkit_repository: https://nvidia.github.io/libnvidia-container  # noqa: var-naming[no-role-prefix]
gpuwright_toolkit_key_fingerprint: C95B321B61E88C1809C4F759DDCAE044F796ECB0  # noqa: var-naming[no-role-prefix]
gpuwright_toolkit_version: 1.20.2-1  # noqa: var-naming[no-role-prefix]
gpuwright_nvidia_docker2_version: 2.14.0-1  # noqa: var-naming[no-role-prefix]
