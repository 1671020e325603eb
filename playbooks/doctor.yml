---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Look for faults, and change nothing
  hosts: all
  gather_facts: false
  roles:
    - role: doctor
