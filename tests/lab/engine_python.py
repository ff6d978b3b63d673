"""A stand-in for the Python that has torchtitan and MaxText, for --workload_python."""

from pathlib import Path

from tests.lab import apt

PATH, CALLS = "/opt/engines/python3", "/tmp/engine-calls"


def text(tokens_per_device, devices=1, *, loss="6.5", pause=0, calls=CALLS):
    program = (Path(__file__).parent / "stand_ins/engine-python").read_text()
    values = {"TOKENS": tokens_per_device, "DEVICES": devices, "LOSS": loss, "PAUSE": pause}
    for name, value in (values | {"CALLS": calls}).items():
        program = program.replace(f"@{name}@", str(value))
    return program


def put(host, tokens_per_device, devices, **options):
    apt.put(host, PATH, text(tokens_per_device, devices, **options))
