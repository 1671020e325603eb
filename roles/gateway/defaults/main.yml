---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
gpuwright_image_pull_secrets: []  # noqa: var-naming[no-role-prefix]
gpuwright_gateway: true  # noqa: var-naming[no-role-prefix]
gpuwright_namespace: gpuwright  # noqa: var-naming[no-role-prefix]
gpuwright_gateway_image: docker.io/elyra/enterprise-gateway:3.3.0  # noqa: var-naming[no-role-prefix]
gpuwright_kernels: {}  # noqa: var-naming[no-role-prefix]
gpuwright_default_kernel: null  # noqa: var-naming[no-role-prefix]
gpuwright_kernel_image: docker.io/elyra/kernel-tf-gpu-py:3.3.0  # noqa: var-naming[no-role-prefix]
gpuwright_kernel_gpu_mem: 2  # noqa: var-naming[no-role-prefix]
gpuwright_kernel_idle_timeout: 3600  # noqa: var-naming[no-role-prefix]
gpuwright_share_wait: 20  # noqa: var-naming[no-role-prefix]
