---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Try every layer with real workloads
  hosts: all
  gather_facts: false
  roles:
    - role: verify
      tags: [verify]
