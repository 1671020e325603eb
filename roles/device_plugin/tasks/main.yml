---
- name: Roll out the device plugin
  gpuwright:  # noqa: fqcn[action]
    do: cluster
    step: device_plugin
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
