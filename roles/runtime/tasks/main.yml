---
- name: Add the nvidia runtime to Docker and containerd
  gpuwright:  # noqa: fqcn[action]
    do: host
    step: runtime
  become: true
  any_errors_fatal: true
