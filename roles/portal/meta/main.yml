---
# Written by scripts/generate.py. Edit the step in src/, not this file.
galaxy_info:
  author: The gpuwright maintainers
  description: Roll out the portal.
  license: Apache-2.0
  min_ansible_version: '2.19'
dependencies:
  - role: common
