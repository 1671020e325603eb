---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Undo the last run, or remove all that gpuwright installed.
    options:
      undo_everything:
        description: Remove all that gpuwright installed, and not only the last run's changes.
        type: bool
        default: false
