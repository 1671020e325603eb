---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Load gpuwright's image onto each node, or push it to the registry.
    options:
      gpuwright_base_image:
        description: The Python image that gpuwright's image is built on. The controller fetches it.
        type: str
        default: docker.io/library/python:3.13.7-slim-trixie
      gpuwright_wheelhouse:
        description: A folder on the controller with the wheels for gpuwright's image, used instead of
          pip's index.
        type: str
      gpuwright_image_registry:
        description: A registry and path to push gpuwright's image to, instead of loading it onto each
          node over SSH.
        type: str
      gpuwright_wheel_index:
        description: The Python package index for the wheels of gpuwright's image, instead of pip's default.
        type: str
      gpuwright_wheel_proxy:
        description: The proxy through which the controller fetches wheels.
        type: str
      gpuwright_bundle_images:
        description: Extra images to put in a bundle and deliver to GPU nodes, such as those of your own
          pods.
        type: list
        elements: str
        default: []
