---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Take everything of gpuwright's out
  hosts: all
  gather_facts: false
  roles:
    - role: undo
      undo_everything: true
