---
- name: Check mode has written nothing
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Take a fingerprint
      ansible.builtin.import_tasks: tasks/fingerprint.yml

    - name: Read the first one
      ansible.builtin.slurp:
        src: /root/fingerprint
      register: first

    - name: They are the same
      ansible.builtin.assert:
        that: fingerprint.stdout == first.content | b64decode
