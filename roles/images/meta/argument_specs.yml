---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Load gpuwright's image onto each node, or push it to the registry.
    options:
      gpuwright_base_image:
        description: The Python image that ours is built on. The controller fetches it.
        type: str
        default: docker.io/library/python:3.13.7-slim-trixie
      gpuwright_wheelhouse:
        description: A folder on the controller with our image's wheels, instead of pip's index.
        type: str
      gpuwright_image_registry:
        description: A registry and path to push our image to, instead of loading it onto each node over
          SSH.
        type: str
      gpuwright_wheel_index:
        description: The Python package index for our image's wheels, instead of pip's own.
        type: str
      gpuwright_wheel_proxy:
        description: The proxy through which the controller fetches wheels.
        type: str
      gpuwright_bundle_images:
        description: More images for a bundle to hold and a GPU node to get, such as those of your own
          pods.
        type: list
        elements: str
        default: []
