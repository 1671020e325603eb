---
- name: Load gpuwright's image onto each node
  ansible.builtin.import_tasks: ../../common/tasks/hosts.yml
  vars:
    common_step: images

- name: Or push it to the registry
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: images
