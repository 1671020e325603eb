---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_node_name: null  # noqa: var-naming[no-role-prefix]
gpuwright_image_pull_secrets: []  # noqa: var-naming[no-role-prefix]
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
gpuwright_enforcement: 'off'  # noqa: var-naming[no-role-prefix]
gpuwright_gateway: true  # noqa: var-naming[no-role-prefix]
gpuwright_namespace: gpuwright  # noqa: var-naming[no-role-prefix]
gpuwright_kernels: {}  # noqa: var-naming[no-role-prefix]
gpuwright_kernel_gpu_mem: 2  # noqa: var-naming[no-role-prefix]
gpuwright_tolerations: []  # noqa: var-naming[no-role-prefix]
gpuwright_teams: {}  # noqa: var-naming[no-role-prefix]
gpuwright_portal: false  # noqa: var-naming[no-role-prefix]
gpuwright_cuda_image: docker.io/nvidia/cuda:12.8.1-base-ubuntu22.04  # noqa: var-naming[no-role-prefix]
gpuwright_tensorflow_image: docker.io/tensorflow/tensorflow:2.17.0-gpu  # noqa: var-naming[no-role-prefix]
gpuwright_tensorflow_check: true  # noqa: var-naming[no-role-prefix]
gpuwright_tensorflow_device: GPU  # noqa: var-naming[no-role-prefix]
gpuwright_simulated: false  # noqa: var-naming[no-role-prefix]
verify_only_changes: false
