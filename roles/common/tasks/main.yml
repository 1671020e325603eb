---
- name: Look for parts of the inventory that only another installer understands
  gpuwright:  # noqa: fqcn[action]
    do: advise
  run_once: true  # noqa: run-once[task]
  tags: [always]

- name: Look for pools
  gpuwright:  # noqa: fqcn[action]
    do: find_pools
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  register: common_pools
  tags: [always]

- name: Leave out their machines that are off
  gpuwright:  # noqa: fqcn[action]
    do: find_parked_hosts
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_pools.delegate }}"
  when: common_pools.found
  tags: [always]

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
    may_end: "{{ common_may_end | bool }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  when: common_preflight | bool
  register: common_plan
  tags: [always]

- name: End the play if nothing is to change
  ansible.builtin.meta: end_play
  when: common_plan.settled | default(false)
  tags: [always]
