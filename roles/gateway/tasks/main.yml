---
- name: Roll out the Jupyter gateway
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: gateway
