---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Load gpuwright's image onto each node, or push it to the registry (on the hosts)
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: images

- name: Load gpuwright's image onto each node, or push it to the registry (in the cluster)
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: images
