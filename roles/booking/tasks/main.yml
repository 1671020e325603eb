---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Give no card without a booking
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: booking
