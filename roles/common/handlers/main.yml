---
- name: Release the host's lock
  gpuwright:  # noqa: fqcn[action]
    do: unlock_host
  become: true
  listen: Release gpuwright's locks

- name: Release the cluster's lock
  gpuwright:  # noqa: fqcn[action]
    do: unlock_cluster
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  listen: Release gpuwright's locks
