---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
gpuwright_base_image: docker.io/library/python:3.13.7-slim-trixie  # noqa: var-naming[no-role-prefix]
gpuwright_image_registry: null  # noqa: var-naming[no-role-prefix]
gpuwright_image_pull_secrets: []  # noqa: var-naming[no-role-prefix]
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
gpuwright_time_slices: 4  # noqa: var-naming[no-role-prefix]
gpuwright_nvidia_plugin_image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0  # noqa: var-naming[no-role-prefix]
gpuwright_share_unit_mib: 1024  # noqa: var-naming[no-role-prefix]
gpuwright_kubelet_dir: /var/lib/kubelet  # noqa: var-naming[no-role-prefix]
gpuwright_node_agent: true  # noqa: var-naming[no-role-prefix]
gpuwright_overuse_tolerance_mib: 1024  # noqa: var-naming[no-role-prefix]
gpuwright_evict_overuse: false  # noqa: var-naming[no-role-prefix]
gpuwright_overuse_grace_seconds: 300  # noqa: var-naming[no-role-prefix]
