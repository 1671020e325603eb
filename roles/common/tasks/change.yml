---
- name: Leave out the hosts of other waves
  ansible.builtin.meta: end_role
  when: inventory_hostname not in common_wave.hosts

- name: Carry out the step {{ common_step }}
  gpuwright:  # noqa: fqcn[action]
    do: change_host
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
  become: true
  notify: Release gpuwright's locks
