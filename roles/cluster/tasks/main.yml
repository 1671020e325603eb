---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Skip this role unless a host has gpuwright_cluster
  ansible.builtin.meta: end_role
  when: not common_inventory.builds_cluster

- name: Survey the control plane that hosts join through
  gpuwright:  # noqa: fqcn[action]
    do: survey_delegate
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"

- name: Make the cluster, or join the hosts that have gpuwright_cluster to it (on the hosts)
  ansible.builtin.import_role:
    name: common
    tasks_from: hosts
  vars:
    common_step: cluster

- name: Make the cluster, or join the hosts that have gpuwright_cluster to it (in the cluster)
  ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
  vars:
    common_step: cluster
