---
- name: Docker restarts, and so reads its file from the start
  hosts: gpu
  gather_facts: false
  become: true
  tasks:
    - name: Look for the bystander first
      ansible.builtin.import_tasks: ../common/tasks/bystander.yml

    - name: Restart Docker
      ansible.builtin.systemd_service:
        name: docker
        state: restarted
