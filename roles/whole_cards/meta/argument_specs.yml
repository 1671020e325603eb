---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Let mixed nodes offer whole cards.
    options:
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu), mixed (both by memory and whole), or on_demand (by memory, held only while
          it is used).'
        type: str
        default: share
