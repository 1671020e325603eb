---
# Docker hosts without Kubernetes: they get the toolkit and the nvidia runtime. The names are examples.
gpu:
  hosts:
    workstation-a.example.com:
    workstation-b.example.com:
  vars:
    ansible_user: ops
    gpuwright_registry_mirrors: [https://mirror.example.com]
    # A change of log options restarts Docker.
    gpuwright_docker_log_options: {max-size: 100m, max-file: 3}
