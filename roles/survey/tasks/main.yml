---
- name: Survey the host
  gpuwright:  # noqa: fqcn[action]
    do: survey
  become: true
  any_errors_fatal: true

- name: Read every host's settings
  gpuwright:  # noqa: fqcn[action]
    do: read_inventory
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  register: survey_inventory

- name: Check the whole plan before changing anything
  gpuwright:  # noqa: fqcn[action]
    do: preflight
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
  when: survey_preflight | bool
