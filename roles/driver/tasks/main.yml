---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Install or upgrade NVIDIA's driver on the GPU hosts
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: driver
