---
- name: Load gpuwright's image onto the node
  gpuwright:  # noqa: fqcn[action]
    do: host
    step: images
  become: true
  any_errors_fatal: true

- name: Push gpuwright's image to the registry
  gpuwright:  # noqa: fqcn[action]
    do: cluster
    step: images
  become: true
  run_once: true  # noqa: run-once[task]
  delegate_to: "{{ survey_inventory.delegate }}"
  any_errors_fatal: true
