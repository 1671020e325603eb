---
# Written by scripts/generate.py. Edit src/gpuwright/settings.py, not this file.
argument_specs:
  main:
    short_description: Label the GPU Nodes for sharing.
    options:
      gpuwright_node_name:
        description: The host's Node, where its identity and addresses do not settle that.
        type: str
