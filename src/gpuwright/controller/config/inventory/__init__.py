"""The operator's hosts: their roles, their settings, and how to log in to them."""
