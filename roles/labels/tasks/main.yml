---
- name: Label the GPU Nodes
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: labels
