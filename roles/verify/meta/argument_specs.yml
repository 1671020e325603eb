---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Try every layer with real workloads.
    options:
      gpuwright_node_name:
        description: The host's Node, where its identity and addresses do not settle that. It also names
          a new Node.
        type: str
      gpuwright_image_pull_secrets:
        description: Names of Secrets with registry logins, for all of our pods. Create them in kube-system
          and in gpuwright_namespace.
        type: list
        elements: str
        default: []
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu).'
        type: str
        default: share
      gpuwright_gateway:
        description: Run the shared Jupyter gateway.
        type: bool
        default: true
      gpuwright_namespace:
        description: The namespace of the gateway, kernels and workspaces.
        type: str
        default: gpuwright
      gpuwright_kernels:
        description: The kernels, by name. With none there is one, named tensorflow.
        type: dict
        default: {}
      gpuwright_kernel_gpu_mem:
        description: The share of a kernel that names none, in GiB.
        type: int
        default: 2
      gpuwright_tolerations:
        description: Taints that kernels, workspaces and the gateway tolerate, such as `sku=gpu:NoSchedule`.
        type: list
        elements: str
        default: []
      gpuwright_cuda_image:
        description: The image in which nvidia-smi is tried.
        type: str
        default: docker.io/nvidia/cuda:12.8.1-base-ubuntu22.04
      gpuwright_tensorflow_image:
        description: The image in which TensorFlow is tried.
        type: str
        default: docker.io/tensorflow/tensorflow:2.17.0-gpu
      gpuwright_tensorflow_check:
        description: Try TensorFlow on each node. Turn it off where nobody uses TensorFlow.
        type: bool
        default: true
      gpuwright_tensorflow_device:
        description: Where TensorFlow must compute. With CPU the check is marked simulated.
        type: str
        default: GPU
      gpuwright_simulated:
        description: The host's cards are simulated, so its results are marked so.
        type: bool
        default: false
      verify_only_changes:
        description: Verify only what this run has changed, unless the tag verify is given.
        type: bool
        default: false
