---
- name: Label the GPU Nodes
  gpuwright:  # noqa: fqcn[action]
    do: cluster
    step: labels
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
