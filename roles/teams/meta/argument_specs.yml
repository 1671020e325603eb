---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Set up the teams and their queue.
    options:
      gpuwright_teams:
        description: The teams, by name.
        type: dict
        default: {}
      gpuwright_people:
        description: The SSH keys of the teams' members, by name.
        type: dict
        default: {}
      gpuwright_datasets:
        description: The datasets that workspaces and jobs find under /data, by name.
        type: dict
        default: {}
      gpuwright_job_grace:
        description: Seconds that a job gets to save its work when it must give way.
        type: int
        default: 30
      gpuwright_job_keep_days:
        description: Days that a finished job and its log are kept.
        type: int
        default: 30
      gpuwright_usage_keep_days:
        description: Days that usage history is kept.
        type: int
        default: 400
