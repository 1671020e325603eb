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
          nvidia.com/gpu), mixed (both by memory and whole), or on_demand (by memory, held only while
          it is used).'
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
      gpuwright_require_booking:
        description: Give no card to a container that booked none, even if its image asks for all of them.
        type: bool
        default: false
      gpuwright_enforcement:
        description: 'What holds new pods to their shares: off, library (ours), or driver (615 or later).
          Neither has run on a real card yet.'
        type: str
        default: 'off'
      gpuwright_context_mib:
        description: The MiB of its share that the library counts for each CUDA context, and so for each
          process.
        type: int
        default: 640
      gpuwright_oversubscription:
        description: How many times each card's memory can be booked in the mode on_demand.
        type: int
        default: 2
      gpuwright_lease_wait_seconds:
        description: How long a program on an on_demand node waits for GPU memory, before it fails as
          out of memory.
        type: int
        default: 600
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
