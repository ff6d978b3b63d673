"""Writes each TPU device's duty cycle and memory in nvidia-smi's CSV, every so many seconds."""

import sys
import time
from datetime import datetime, timezone

import grpc
from tpu_info import device, metrics

_NOT_GIVEN = ["[N/A]"] * 4
"""Power, temperature, clock and throttle reasons."""


def main(period: float) -> None:
    chip, _ = device.get_local_chips()
    if chip is None:
        sys.exit("tpu-info finds no TPU chip that it knows.")
    while True:
        try:
            usages = metrics.get_chip_usage(chip)
        except (grpc.RpcError, AssertionError):  # libtpu answers only while the chips are in use.
            usages = []
        now = datetime.now(timezone.utc).strftime("%Y/%m/%d %H:%M:%S.%f")
        for each in usages:
            levels = f"{each.duty_cycle_pct:.1f}", each.memory_usage >> 20
            print(now, each.device_id, *levels, *_NOT_GIVEN, sep=", ", flush=True)
        time.sleep(period)


main(float(sys.argv[1]))
