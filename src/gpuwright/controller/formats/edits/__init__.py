"""Pure editors for the files that gpuwright changes on hosts: bytes in, bytes out, no I/O."""
