---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
argument_specs:
  main:
    short_description: Roll out the Jupyter gateway.
    options:
      gpuwright_gateway:
        description: Run the Jupyter gateway.
        type: bool
        default: true
      gpuwright_namespace:
        description: The namespace of the gateway and its kernels.
        type: str
        default: gpuwright
      gpuwright_gateway_image:
        description: The image of Jupyter Enterprise Gateway 3.3.
        type: str
        default: docker.io/elyra/enterprise-gateway:3.3.0
      gpuwright_kernel_image:
        description: The TensorFlow kernel's image.
        type: str
        default: docker.io/elyra/kernel-tf-gpu-py:3.3.0
      gpuwright_kernel_gpu_mem:
        description: The share that each kernel books, in GiB.
        type: int
        default: 2
      gpuwright_kernel_idle_timeout:
        description: Seconds after which an idle kernel is stopped, even with its tab open. 0 means never.
        type: int
        default: 3600
