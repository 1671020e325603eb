---
- name: Somebody's configuration management overwrites daemon.json
  hosts: gpu2
  gather_facts: false
  become: true
  tasks:
    - name: Write a file without the nvidia runtime
      ansible.builtin.copy:
        content: '{"labels": ["owner=them"]}'
        dest: /etc/docker/daemon.json
        mode: "0644"

- name: The runtime's playbook puts it right
  ansible.builtin.import_playbook: ../../playbooks/runtime.yml
