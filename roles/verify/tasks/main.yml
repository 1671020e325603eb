---
- name: Choose the checks
  gpuwright:  # noqa: fqcn[action]
    do: choose_checks
    only_changes: "{{ verify_only_changes | bool }}"
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  register: verify_scope

- name: Try the driver and the runtime
  gpuwright:  # noqa: fqcn[action]
    do: verify_host
  become: true
  when: verify_scope.due

- name: Try pods, the gateway and TensorFlow
  gpuwright:  # noqa: fqcn[action]
    do: verify_cluster
  become: true
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ common_inventory.delegate }}"
  when: verify_scope.due
  register: verify_result
