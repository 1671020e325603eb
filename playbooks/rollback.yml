---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Undo the last run that changed something
  hosts: all
  gather_facts: false
  roles:
    - role: undo
