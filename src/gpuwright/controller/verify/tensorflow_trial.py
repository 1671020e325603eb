"""Runs in the TensorFlow image, with the device type as its argument. Its last line is a JSON report."""

from __future__ import annotations

import json
import sys
from typing import Any


def trial(kind: str) -> dict[str, Any]:
    import numpy
    import tensorflow as tf

    report = {
        "version": tf.__version__,
        "devices": [device.name for device in tf.config.list_physical_devices()],
    }
    if not tf.config.list_physical_devices(kind):
        return report
    for card in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(card, True)  # Stay inside the share.
    tf.config.set_soft_device_placement(False)  # Fail, and do not fall back to the CPU.
    # Small whole numbers multiply exactly, even on cards that round to TF32.
    left, right = numpy.random.default_rng().integers(-8, 9, size=(2, 256, 256))
    with tf.device(f"/{kind}:0"):
        product = tf.matmul(tf.constant(left, tf.float32), tf.constant(right, tf.float32))
    return {**report, "ran_on": product.device, "wrong": int((product.numpy() != left @ right).sum())}


if __name__ == "__main__":
    print("gpuwright-report:" + json.dumps(trial(sys.argv[1])))
