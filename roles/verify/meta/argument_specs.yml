---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Try every layer with real workloads.
    options:
      gpuwright_node_name:
        description: The name of the host's Node, if its identity and addresses do not identify one. A
          new Node gets it.
        type: str
      gpuwright_image_pull_secrets:
        description: Names of Secrets with registry logins, for all of gpuwright's pods. Create them in
          kube-system and in gpuwright_namespace.
        type: list
        elements: str
        default: []
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu), mixed (both by memory and whole), or on_demand (by memory, held only while
          it is used).'
        type: str
        default: share
      gpuwright_enforcement:
        description: 'What holds new pods to their shares: off, library (ours), or driver (615 or later).
          Neither has run on a real card yet.'
        type: str
        default: 'off'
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
      gpuwright_teams:
        description: The teams, by name.
        type: dict
        default: {}
      gpuwright_portal:
        description: Run the portal.
        type: bool
        default: false
      gpuwright_cuda_image:
        description: The image for the nvidia-smi test.
        type: str
        default: docker.io/nvidia/cuda:12.8.1-base-ubuntu22.04
      gpuwright_tensorflow_image:
        description: The image for the TensorFlow test.
        type: str
        default: docker.io/tensorflow/tensorflow:2.17.0-gpu
      gpuwright_tensorflow_check:
        description: Test TensorFlow on each node. Turn this off if nobody uses TensorFlow.
        type: bool
        default: true
      gpuwright_tensorflow_device:
        description: The device that TensorFlow must use. CPU marks the check as simulated.
        type: str
        default: GPU
      gpuwright_simulated:
        description: The host's cards are simulated, so its results are marked as simulated.
        type: bool
        default: false
      verify_only_changes:
        description: Verify only what this run has changed, unless the tag verify is given.
        type: bool
        default: false
