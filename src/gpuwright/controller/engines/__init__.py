"""pyinfra and Ansible. They carry out plans, and decide nothing."""
