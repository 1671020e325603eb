---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Give no card without a booking
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: booking
      tags: [booking]
