"""Code that runs on a host, as root: the survey and the guarded change.

It travels over the SSH session's standard input and is never written to the host's disk. It may use
the standard library of Python 3.8 and nothing else, and it decides nothing: the controller says what
to write, and this package writes it safely.

Every call loads all of it, so a slow import that a survey does not need stands in the function that does.
"""
