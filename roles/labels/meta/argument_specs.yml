---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Label the GPU Nodes.
    options:
      gpuwright_node_name:
        description: The name of the host's Node, if its identity and addresses do not identify one. A
          new Node gets it.
        type: str
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu), or mixed (both by memory and whole).'
        type: str
        default: share
      gpuwright_time_slices:
        description: How many pods can share each card in time_slicing mode.
        type: int
        default: 4
      gpuwright_excluded_cards:
        description: Cards that are not shared, such as one for a display. Give UUIDs or models, as in
          `nvidia-smi -L`.
        type: list
        elements: str
        default: []
      gpuwright_pool:
        description: The pool that the host belongs to. Set it on a group, which becomes that pool.
        type: str
