---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Point each kube-scheduler at the extender (on the hosts)
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: scheduler

- name: Point each kube-scheduler at the extender (in the cluster)
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: scheduler
