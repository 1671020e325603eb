---
# Sharing comes back by itself after a GPU node and the control plane reboot.
ansible:
  playbooks:
    prepare: ../common/prepare.yml
