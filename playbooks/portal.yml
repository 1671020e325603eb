---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Roll out the portal
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: portal
      tags: [portal]
