---
# A GPU host with Docker, a daemon.json of its own, and no Kubernetes.
ansible:
  env:
    LAB_HOSTS: box:standalone:2
  playbooks:
    prepare: ../common/prepare.yml
