---
- name: Point each kube-scheduler at the extender
  ansible.builtin.import_tasks: ../../common/tasks/hosts.yml
  vars:
    common_step: scheduler

- name: Record that with kubeadm
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: scheduler
