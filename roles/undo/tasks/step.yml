---
- name: Undo the step in the cluster
  ansible.builtin.include_tasks: ../../common/tasks/cluster.yml
  when: undo_step.cluster

- name: Undo the step on the hosts
  ansible.builtin.include_tasks: ../../common/tasks/hosts.yml
  when: undo_step.hosts
