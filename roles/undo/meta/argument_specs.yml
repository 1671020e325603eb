---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Undo the last run, or take everything of gpuwright's out.
    options:
      undo_everything:
        description: Take everything of gpuwright's out, and not only the last run's changes.
        type: bool
        default: false
