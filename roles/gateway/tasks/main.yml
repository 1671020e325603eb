---
- name: Roll out the Jupyter gateway
  gpuwright:  # noqa: fqcn[action]
    do: cluster
    step: gateway
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
