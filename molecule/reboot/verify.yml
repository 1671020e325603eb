---
- name: Every smoke test passes
  ansible.builtin.import_playbook: ../../playbooks/verify.yml

- name: Sharing works
  ansible.builtin.import_playbook: ../common/sharing.yml
