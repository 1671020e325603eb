"""The file and line that a value came from. Ansible has no public way to ask for them.

This is the only private import from Ansible, and the reason for the upper bound on ansible-core.
"""

from ansible._internal._datatag._tags import Origin

__all__ = ["Origin"]
