---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
undo_everything: false
