---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Roll out the device plugin.
    options:
      gpuwright_base_image:
        description: The Python image that gpuwright's image is built on. The controller fetches it.
        type: str
        default: docker.io/library/python:3.13.7-slim-trixie
      gpuwright_image_registry:
        description: A registry and path to push gpuwright's image to, instead of loading it onto each
          node over SSH.
        type: str
      gpuwright_image_pull_secrets:
        description: Names of Secrets with registry logins, for all of gpuwright's pods. Create them in
          kube-system and in gpuwright_namespace.
        type: list
        elements: str
        default: []
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu), or mixed (both by memory and whole).'
        type: str
        default: share
      gpuwright_time_slices:
        description: How many pods can share each card in time_slicing mode.
        type: int
        default: 4
      gpuwright_nvidia_plugin_image:
        description: NVIDIA's device plugin, for the modes exclusive and time_slicing.
        type: str
        default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      gpuwright_share_unit_mib:
        description: 'The size in MiB of one unit of aliyun.com/gpu-mem: 1024, 512, 256 or 128.'
        type: int
        default: 1024
      gpuwright_excluded_cards:
        description: Cards that are not shared, such as one for a display. Give UUIDs or models, as in
          `nvidia-smi -L`.
        type: list
        elements: str
        default: []
      gpuwright_kubelet_dir:
        description: The kubelet's root folder on GPU nodes.
        type: str
        default: /var/lib/kubelet
      gpuwright_node_agent:
        description: Run the node agent on sharing nodes, for metrics and for Events about pods over their
          share.
        type: bool
        default: true
      gpuwright_overuse_tolerance_mib:
        description: The MiB per container that a pod may use above its share, to allow for the CUDA context.
        type: int
        default: 1024
      gpuwright_evict_overuse:
        description: Make the node agent evict a pod that stays over its share.
        type: bool
        default: false
      gpuwright_overuse_grace_seconds:
        description: How long a pod may stay over its share before it is evicted.
        type: int
        default: 300
