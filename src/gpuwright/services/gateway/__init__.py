"""Code that runs in the stock Jupyter Enterprise Gateway image, and in the kernels and servers beside it.

The controller only reads it as text.
"""
