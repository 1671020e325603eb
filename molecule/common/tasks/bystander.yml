---
- name: Look at the bystander, which nothing would have restarted
  ansible.builtin.command: docker ps --quiet --filter name=bystander
  register: bystander
  changed_when: false

- name: It is still running
  ansible.builtin.assert:
    that: bystander.stdout_lines | length == 1
