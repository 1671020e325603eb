---
- name: Make the cluster, if any host has gpuwright_cluster
  when: common_inventory.builds_cluster
  block:
    - name: Survey the control plane that hosts join through
      gpuwright:  # noqa: fqcn[action]
        do: survey_delegate
      become: true
      run_once: true  # noqa: run-once[task]
      any_errors_fatal: true
      delegate_to: "{{ common_inventory.delegate }}"

    - name: Install Kubernetes, and initialise or join
      ansible.builtin.import_tasks: ../../common/tasks/hosts.yml
      vars:
        common_step: cluster

    - name: Apply the pod network, and wait for the new Nodes
      ansible.builtin.import_tasks: ../../common/tasks/cluster.yml
      vars:
        common_step: cluster
