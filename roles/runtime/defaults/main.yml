---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_health_timeout: 120  # noqa: var-naming[no-role-prefix]
gpuwright_replace_default_runtime: false  # noqa: var-naming[no-role-prefix]
gpuwright_registry_mirrors: []  # noqa: var-naming[no-role-prefix]
gpuwright_docker_log_driver: null  # noqa: var-naming[no-role-prefix]
gpuwright_docker_log_options: {}  # noqa: var-naming[no-role-prefix]
gpuwright_require_booking: false  # noqa: var-naming[no-role-prefix]
gpuwright_enforcement: 'off'  # noqa: var-naming[no-role-prefix]
