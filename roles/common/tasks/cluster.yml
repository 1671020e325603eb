---
# The part of the step common_step that runs in the cluster.
- name: Change the cluster for the step {{ common_step }}
  gpuwright:  # noqa: fqcn[action]
    do: change_cluster
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  notify: Release gpuwright's locks
