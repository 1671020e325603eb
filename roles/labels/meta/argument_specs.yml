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
          nvidia.com/gpu), mixed (both by memory and whole), or on_demand (by memory, held only while
          it is used).'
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
      gpuwright_enforcement:
        description: 'What holds new pods to their shares: off, library (ours), or driver (615 or later).
          Neither has run on a real card yet.'
        type: str
        default: 'off'
      gpuwright_pool:
        description: The pool that the host belongs to. Set it on a group, which becomes that pool.
        type: str
