---
# What every scenario shares. With GPUWRIGHT_KEEP_LAB=1, a lab that is up is used, and left up.
prerun: false
ansible:
  playbooks:
    create: ../common/create.yml
    converge: ../../playbooks/site.yml
    destroy: ../common/destroy.yml
scenario:
  test_sequence:
    - create
    - prepare
    - check
    - verify ../common/untouched.yml
    - converge
    - idempotence
    - side_effect
    - verify
    - destroy
