---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_node_name: null  # noqa: var-naming[no-role-prefix]
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
gpuwright_time_slices: 4  # noqa: var-naming[no-role-prefix]
gpuwright_excluded_cards: []  # noqa: var-naming[no-role-prefix]
gpuwright_enforcement: 'off'  # noqa: var-naming[no-role-prefix]
gpuwright_pool: null  # noqa: var-naming[no-role-prefix]
