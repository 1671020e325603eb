---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_base_image: docker.io/library/python:3.13.7-slim-trixie  # noqa: var-naming[no-role-prefix]
gpuwright_wheelhouse: null  # noqa: var-naming[no-role-prefix]
gpuwright_image_registry: null  # noqa: var-naming[no-role-prefix]
gpuwright_wheel_index: null  # noqa: var-naming[no-role-prefix]
gpuwright_wheel_proxy: null  # noqa: var-naming[no-role-prefix]
gpuwright_bundle_images: []  # noqa: var-naming[no-role-prefix]
