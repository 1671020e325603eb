---
galaxy_info:
  author: The gpuwright maintainers
  description: The survey, and the tasks that the other roles share.
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: []
