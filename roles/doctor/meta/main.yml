---
galaxy_info:
  author: The gpuwright maintainers
  description: Look for faults, and change nothing.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: common
