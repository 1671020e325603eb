"""GPU memory sharing: the scheduler extender, the device plugin, and the accounts that they keep.

The services' image holds only this package, ``errors``, ``names`` and ``smi``, with aiohttp, grpcio and
protobuf. The accounts and the policy need the standard library alone, because the controller imports them
too.
"""
