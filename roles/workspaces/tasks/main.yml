---
- name: Keep the declared workspaces
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: workspaces
