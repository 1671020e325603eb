---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Roll out the portal
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: portal
