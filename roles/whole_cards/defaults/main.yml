---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
