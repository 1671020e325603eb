---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Remove all that gpuwright installed
  hosts: all
  gather_facts: false
  roles:
    - role: undo
      undo_everything: true
