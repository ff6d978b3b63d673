"""The metrics and ranking of pnetcdf_mnist."""

from accelbench.benchmarks.training.metrics import BY_EXAMPLES
from accelbench.metrics import (
    HIGHER,
    LOWER,
    Declarations,
    Metric,
    Table,
)

_PNETCDF = Table(
    "MNIST through PnetCDF",
    "For each epoch, over all ranks. The last loss and accuracy have the label `final:True`. See "
    "[PnetCDF](pnetcdf.md).",
    (
        Metric("Accuracy", "%", HIGHER, "On the test images"),
        Metric(
            "{Loss|Eval Loss}",
            "",
            LOWER,
            "The mean cross-entropy of the training images, and of the test images",
        ),
        Metric(
            "Examples Per Second",
            "examples/sec",
            HIGHER,
            "Of training, with its reading and without testing",
        ),
        Metric(
            "Read Rate",
            "MiB/s",
            HIGHER,
            "The bytes that training read, over the seconds that the slowest rank spent reading",
        ),
    ),
    varying=("correct", "epoch_learning_rate"),
)


def _mark_final(metric: str, labels: dict[str, str]) -> None:
    """accelbench 0.1.0 did not say which epoch was the last."""
    if metric in ("Accuracy", "Loss", "Eval Loss"):
        labels["final"] = str(labels.get("epoch") == labels.get("train_epochs"))


PNETCDF = Declarations((_PNETCDF,), [[BY_EXAMPLES]], _mark_final)
