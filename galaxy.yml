---
namespace: gpuwright
name: platform
version: 0.2.0
readme: README.md
description: Turn the GPU machines of a Kubernetes cluster into a shared GPU platform.
authors:
  - The gpuwright maintainers
license:
  - Apache-2.0
tags:
  - infrastructure
  - linux
  - kubernetes
  - gpu
  - nvidia
# Galaxy requires this key, and the project has no public home to name.
repository: https://gpuwright.invalid
# The collection is roles/, playbooks/ and plugins/, with the core in src/ and the manual.
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - benchmarks
  - build
  - deploy_scripts
  - dist
  - hatch_build.py
  - molecule
  - playbooks/roles
  - pyproject.toml
  - requirements.txt
  - roles/common/action_plugins
  - scripts
  - src/gpuwright/api.py
  - src/gpuwright/cli
  - src/gpuwright/controller/engines/pyinfra
  - src/gpuwright/controller/tunnel
  - src/gpuwright/engine
  - src/gpuwright/lab
  - tests
