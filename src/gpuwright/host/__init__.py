"""Code that runs on a host, as root: the survey and the guarded change.

The code is sent over the SSH session's standard input and is never written to the host's disk. It may use
only the standard library of Python 3.8. It makes no decisions: the controller says what to write, and
this package writes it safely.

Every call compiles each module that it uses. So in a module that the survey uses, put a slow import that the
survey does not need inside the function that uses it.
"""
