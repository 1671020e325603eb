---
# Written by scripts/generate.py. Edit src/gpuwright/settings.py, not this file.
{}
