---
- name: Examine the host
  gpuwright:  # noqa: fqcn[action]
    do: examine_host
  become: true

- name: Examine the cluster, and report
  gpuwright:  # noqa: fqcn[action]
    do: examine_cluster
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  register: doctor_result
