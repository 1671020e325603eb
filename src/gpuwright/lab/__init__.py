"""A real kubeadm cluster on one machine, with only NVIDIA's part simulated. See docs/lab.md."""

from gpuwright.lab.api import Lab
from gpuwright.lab.nvidia.cards import DriverFault
from gpuwright.lab.spec import CardSpec, Distribution, HostSpec, LabSpec, Role

__all__ = ["CardSpec", "Distribution", "DriverFault", "HostSpec", "Lab", "LabSpec", "Role"]
