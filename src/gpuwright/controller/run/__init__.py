"""The order of a run and its decisions, for the command, the API, pyinfra and Ansible."""
