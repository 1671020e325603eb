---
# Written by scripts/generate.py. Edit src/gpuwright/settings.py, not this file.
gpuwright_node_name: null  # noqa: var-naming[no-role-prefix]
