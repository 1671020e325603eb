"""Carrying out what is planned for workspaces, and reaching them. Their pods run :mod:`gpuwright.guest`."""
