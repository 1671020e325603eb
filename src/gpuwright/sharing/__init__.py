"""GPU memory sharing: the scheduler extender, the device plugin, the node agent, and their accounts.

The services' image holds only this package, ``errors``, ``names`` and ``smi``, with aiohttp, grpcio,
protobuf, prometheus_client and numpy. The controller imports the accounts and the policy too, so the accounts
need the standard library alone, and the policy adds only numpy.
"""
