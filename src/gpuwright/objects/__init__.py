"""The Kubernetes objects that gpuwright owns, as plain dicts built by pure functions.

Drift is found by comparing such a dict, as a subset, with the live object. So every value is written as
the API server returns it: quantities as canonical strings, and no false, zero or empty value that it drops.
"""
