---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Set up the teams and their queue
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: teams
