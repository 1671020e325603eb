---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_teams: {}  # noqa: var-naming[no-role-prefix]
gpuwright_people: {}  # noqa: var-naming[no-role-prefix]
gpuwright_datasets: {}  # noqa: var-naming[no-role-prefix]
gpuwright_job_grace: 30  # noqa: var-naming[no-role-prefix]
gpuwright_job_keep_days: 30  # noqa: var-naming[no-role-prefix]
gpuwright_usage_keep_days: 400  # noqa: var-naming[no-role-prefix]
