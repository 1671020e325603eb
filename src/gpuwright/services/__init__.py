"""Code that runs in pods. The services share code only through `common` and :mod:`gpuwright.shared`."""
