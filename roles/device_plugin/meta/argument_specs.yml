---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
argument_specs:
  main:
    short_description: Roll out the device plugin.
    options:
      gpuwright_base_image:
        description: The Python image that ours is built on. The controller fetches it.
        type: str
        default: docker.io/library/python:3.13.7-slim-trixie
      gpuwright_image_registry:
        description: A registry and path to push our image to, instead of loading it onto each node over
          SSH.
        type: str
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu).'
        type: str
        default: share
      gpuwright_time_slices:
        description: How many pods take turns on each card in time_slicing mode.
        type: int
        default: 4
      gpuwright_share_unit_mib:
        description: 'The MiB that one aliyun.com/gpu-mem stands for: 1024, 512, 256 or 128.'
        type: int
        default: 1024
      gpuwright_kubelet_dir:
        description: The kubelet's root folder on GPU nodes.
        type: str
        default: /var/lib/kubelet
