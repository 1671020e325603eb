---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
argument_specs:
  main:
    short_description: Look for faults, and change nothing.
    options: {}
