---
- name: Check the whole plan before undoing anything
  gpuwright:  # noqa: fqcn[action]
    do: choose_undo
    everything: "{{ undo_everything | bool }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  register: undo_plan

- name: Undo the steps, last first
  ansible.builtin.include_tasks: step.yml
  loop: "{{ undo_plan.steps }}"
  loop_control:
    loop_var: undo_step
    label: "{{ undo_step.name }}"
  vars:
    common_step: "{{ undo_step.name }}"
    common_undo: true
