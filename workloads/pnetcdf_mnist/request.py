"""What the controller asks for, as JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    input_file: str
    bindings: str | None
    """The folder that holds PnetCDF-Python."""
    address: str | None
    """That of the first rank's machine, if there are others."""
    device: str
    batch_size: int
    test_batch_size: int
    epochs: int
    learning_rate: float
    gamma: float
    seed: int
    log_interval: int
    single_pass: bool
    model_path: str | None
