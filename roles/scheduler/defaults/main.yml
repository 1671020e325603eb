---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_health_timeout: 120  # noqa: var-naming[no-role-prefix]
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
gpuwright_second_scheduler: false  # noqa: var-naming[no-role-prefix]
gpuwright_extender_port: 10276  # noqa: var-naming[no-role-prefix]
gpuwright_teams: {}  # noqa: var-naming[no-role-prefix]
