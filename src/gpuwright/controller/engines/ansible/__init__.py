"""The Ansible engine: what the collection's one action plugin does. It decides nothing."""
