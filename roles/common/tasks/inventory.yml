---
- name: Check that the inventory was read
  gpuwright:  # noqa: fqcn[action]
    do: check_inventory
