---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Let mixed nodes offer whole cards
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: whole_cards
