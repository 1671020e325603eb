---
- name: Install or upgrade NVIDIA's driver
  ansible.builtin.import_tasks: ../../common/tasks/hosts.yml
  vars:
    common_step: driver
