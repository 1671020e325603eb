"""Code that runs inside the stock Jupyter Enterprise Gateway image. The controller only reads it as text."""
