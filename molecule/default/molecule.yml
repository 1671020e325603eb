---
# The whole platform on the whole cluster.
ansible:
  playbooks:
    prepare: ../shared/prepare.yml
