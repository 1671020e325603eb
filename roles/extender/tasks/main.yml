---
- name: Roll out the scheduler extender
  gpuwright:  # noqa: fqcn[action]
    do: cluster
    step: extender
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
