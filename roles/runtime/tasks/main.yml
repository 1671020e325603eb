---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Add the nvidia runtime to Docker and containerd
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: runtime
