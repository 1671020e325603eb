---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Make a cluster of bare hosts, and join those that are missing
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: cluster
      tags: [cluster]
