"""GPU memory sharing: the scheduler extender, the device plugin, and the accounts that they keep.

The services' image holds only this package, ``errors``, ``names`` and ``smi``, with aiohttp, grpcio,
protobuf and numpy. The controller imports the accounts and the policy too, so the accounts need the standard
library alone, and the policy adds only numpy.
"""
