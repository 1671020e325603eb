---
galaxy_info:
  author: The gpuwright maintainers
  description: Label the GPU Nodes for sharing.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies:
  - role: common
