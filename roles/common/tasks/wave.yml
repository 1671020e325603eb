---
- name: Take the lock, and drain the Nodes that need it
  gpuwright:  # noqa: fqcn[action]
    do: open_wave
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
    wave: "{{ common_wave }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"

- name: Change the hosts of the wave
  ansible.builtin.import_role:
    name: common
    tasks_from: change

- name: Uncordon them, and stop if too many hosts have failed
  gpuwright:  # noqa: fqcn[action]
    do: close_wave
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
    wave: "{{ common_wave }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
