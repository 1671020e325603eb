---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_require_booking: false  # noqa: var-naming[no-role-prefix]
