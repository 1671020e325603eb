---
galaxy_info:
  author: The gpuwright maintainers
  description: Build gpuwright's image and get it onto the nodes.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: common
