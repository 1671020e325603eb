---
- name: Survey the host
  gpuwright:  # noqa: fqcn[action]
    do: survey
  become: true
  tags: [always]

- name: Read every host's settings
  gpuwright:  # noqa: fqcn[action]
    do: read_inventory
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  register: common_inventory
  tags: [always]

- name: Check the whole plan before changing anything
  gpuwright:  # noqa: fqcn[action]
    do: preflight
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  when: common_preflight | bool
  tags: [always]
