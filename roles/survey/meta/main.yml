---
galaxy_info:
  author: The gpuwright maintainers
  description: Survey the hosts and read the inventory, for the other roles.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: []
