---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tags: [always]
  tasks:
    - name: Stop if Ansible could not read it
      ansible.builtin.import_role:
        name: common
        tasks_from: inventory
      when: groups['all'] | length == 0
