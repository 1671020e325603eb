---
- name: Install NVIDIA's container toolkit
  ansible.builtin.import_tasks: ../../common/tasks/hosts.yml
  vars:
    common_step: toolkit
