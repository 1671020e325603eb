---
galaxy_info:
  author: The gpuwright maintainers
  description: Make a cluster of bare hosts, and join those that are missing.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: common
