---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Keep the declared workspaces
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: workspaces
