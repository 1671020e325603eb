---
- name: Roll out the scheduler extender
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: extender
