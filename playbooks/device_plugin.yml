---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Roll out the device plugin
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: device_plugin
      tags: [device_plugin]
