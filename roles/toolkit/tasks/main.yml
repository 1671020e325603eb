---
- name: Install NVIDIA's container toolkit
  gpuwright:  # noqa: fqcn[action]
    do: host
    step: toolkit
  become: true
  any_errors_fatal: true
