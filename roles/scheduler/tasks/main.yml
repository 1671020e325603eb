---
- name: Point kube-scheduler at the extender
  gpuwright:  # noqa: fqcn[action]
    do: host
    step: scheduler
  become: true
  any_errors_fatal: true
  throttle: 1
