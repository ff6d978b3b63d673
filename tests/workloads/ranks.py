"""Runs the training workload as the hosts of one job, all on this machine."""

import json
import os
import socket
import subprocess
import sys

from accelbench.mlperf import log


def results(request, hosts, devices):
    """The last training loss and accuracy. `devices` are virtual, on each host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        request = request | {"hosts": hosts, "coordinator": f"127.0.0.1:{free.getsockname()[1]}"}
    command = [sys.executable, "-m", "accelbench.workloads.training"]
    ranks = [
        subprocess.Popen(
            [*command, json.dumps(request | {"rank": rank})],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(hosts)
    ]
    said = [rank.communicate()[0] for rank in ranks]
    found = {event.key: event.value for event in log.parse(said[0].splitlines())}
    assert found["environment"]["device_count"] == str(hosts * devices)
    return found["tracked_stats"]["loss"], found["eval_accuracy"]
