"""The workloads with which the result is tried."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from gpuwright.shared import pins
from gpuwright.shared.setting import setting
from gpuwright.shared.values import Image


class VerifySettings(BaseModel):
    cuda_image: Image = setting(pins.CUDA_IMAGE, "The image in which nvidia-smi is tried.", "verify")
    tensorflow_image: Image = setting(
        pins.TENSORFLOW_IMAGE, "The image in which TensorFlow is tried.", "verify"
    )
    tensorflow_check: bool = setting(
        True, "Try TensorFlow on each node. Turn it off where nobody uses TensorFlow.", "verify"
    )
    tensorflow_device: Annotated[Literal["GPU", "CPU"], BeforeValidator(lambda value: str(value).upper())] = (
        setting("GPU", "Where TensorFlow must compute. With CPU the check is marked simulated.", "verify")
    )
    simulated: bool = setting(
        False, "The host's cards are simulated, so its results are marked so.", "verify"
    )
