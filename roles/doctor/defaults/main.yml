---
# Written by scripts/generate.py. Edit src/gpuwright/settings/, not this file.
{}
