---
# The whole platform on the whole cluster.
ansible:
  playbooks:
    prepare: ../common/prepare.yml
