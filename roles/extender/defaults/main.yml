---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_base_image: docker.io/library/python:3.13.7-slim-trixie  # noqa: var-naming[no-role-prefix]
gpuwright_image_registry: null  # noqa: var-naming[no-role-prefix]
gpuwright_image_pull_secrets: []  # noqa: var-naming[no-role-prefix]
gpuwright_mode: share  # noqa: var-naming[no-role-prefix]
gpuwright_second_scheduler: false  # noqa: var-naming[no-role-prefix]
gpuwright_scheduler_image: registry.k8s.io/kube-scheduler  # noqa: var-naming[no-role-prefix]
gpuwright_extender_port: 10276  # noqa: var-naming[no-role-prefix]
gpuwright_placement: pack  # noqa: var-naming[no-role-prefix]
gpuwright_teams: {}  # noqa: var-naming[no-role-prefix]
