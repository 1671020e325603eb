"""Settings for the test workloads of the verify step."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image


class VerifySettings(BaseModel):
    cuda_image: Image = setting(pins.CUDA_IMAGE, "The image for the nvidia-smi test.", "verify")
    tensorflow_image: Image = setting(pins.TENSORFLOW_IMAGE, "The image for the TensorFlow test.", "verify")
    tensorflow_check: bool = setting(
        True, "Test TensorFlow on each node. Turn this off if nobody uses TensorFlow.", "verify"
    )
    tensorflow_device: Annotated[Literal["GPU", "CPU"], BeforeValidator(lambda value: str(value).upper())] = (
        setting("GPU", "The device that TensorFlow must use. CPU marks the check as simulated.", "verify")
    )
    simulated: bool = setting(
        False, "The host's cards are simulated, so its results are marked as simulated.", "verify"
    )
