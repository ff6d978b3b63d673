"""The flags that apply to a command as a whole. Those of each run are in `settings`."""

import re
from dataclasses import dataclass

from accelbench.config import stages
from accelbench.config.addresses import check_webhook, parse_bucket, parse_table
from accelbench.config.checks import check_positive, spelt
from accelbench.config.options import option
from accelbench.config.pkb_names import DEFAULT_BENCHMARK
from accelbench.config.secrets import Secret

WEBHOOK_VARIABLE = "ACCELBENCH_WEBHOOK_URL"
SECRET_FLAGS_VARIABLE = "ACCELBENCH_SECRET_FLAGS"
SECRET_VARIABLES = (WEBHOOK_VARIABLE, SECRET_FLAGS_VARIABLE)

_LOG_LEVELS = ("debug", "info", "warning", "error")


def default_temp_dir() -> str:
    """Not under /tmp, which a reboot empties: it holds the only logs, and what `resume` needs."""
    import platformdirs  # --help does without it.

    return platformdirs.user_data_dir("accelbench")


def _check_run_uri(run_uri: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]{1,12}", run_uri):
        raise ValueError(f"must be 1 to 12 letters or digits, got '{run_uri}'.")


def _check_bucket(location: str) -> None:
    if location:
        parse_bucket(location)


def _check_table(name: str) -> None:
    if name:
        parse_table(name)


def _check_history(location: str) -> None:
    if "://" in location:
        parse_bucket(location)


@dataclass(frozen=True)
class Invocation:
    """Flags for the command as a whole. A benchmark's own `flags` cannot set them."""

    benchmarks: tuple[str, ...] | None = option(
        None,
        "What to run: benchmarks, or named configs. Default: the config file's `benchmarks` "
        f"list, or else those of --benchmark_modules, or else {DEFAULT_BENCHMARK}.",
    )
    benchmark_config_file: str | None = option(None, "A YAML config in PKB's format.")
    config_override: tuple[str, ...] = option(
        (), "KEY.KEY=VALUE, laid over the config file.", commas=False, repeatable=True
    )
    benchmark_modules: tuple[str, ...] = option(
        (), "Python or YAML files that hold your own benchmarks.", repeatable=True
    )
    data_search_paths: tuple[str, ...] = option(
        (".",), "Where to look for configs, imports and data files.", commas=False, repeatable=True
    )
    flag_matrix: str | None = option(None, "Which of the `flag_matrix_defs` to run.")
    flag_zip: str | None = option(None, "Which of the `flag_zip_defs` to run.")
    num_benchmark_copies: int = option(1, "Makes this many runs of each.", minimum=1)
    dry_run: bool = option(False, "Prints the plan and starts nothing.")
    format: str = option(
        "text", "The output of --dry_run or of a subcommand.", choices=("text", "json")
    )
    run_stage: tuple[str, ...] = option(
        ("all",),
        "The stages to carry out. Later ones pick up the machines and flags of --run_uri.",
        choices=stages.WORDS,
        check=stages.parse,
    )
    run_uri: str | None = option(
        None,
        "The run's name. Default: a random one, or for a later stage that of the newest run.",
        check=_check_run_uri,
    )
    run_processes: int = option(1, "How many runs go at the same time.", minimum=1)
    reuse_machines: bool = option(
        False, "Runs that ask for the same machines take turns on one set, and divide its cost."
    )
    stop_after_benchmark_failure: bool = option(False, "Starts no more runs once one has failed.")
    max_cost_usd: float | None = option(
        None,
        "The most that the command may cost. Deadlines are shortened so that it holds.",
        check=check_positive,
    )
    deadline_minutes: float = option(
        480, "With `pkb nightly`: when the last run is stopped.", minimum=0.01, maximum=7 * 24 * 60
    )
    price_file: str | None = option(None, "Prices to lay over those of configs/prices.yaml.")
    delete: bool = option(False, "With `pkb sweep` or `pkb data disk`: really deletes.")
    source: str | None = option(None, "With `pkb data`: where the data is. Default: its publisher.")
    dest: str | None = option(None, "With `pkb data`: where it goes. Default: your cache folder.")
    train_size: int | None = option(
        None, "With `pkb data prepare mnist_netcdf`: keeps so many training images.", minimum=1
    )
    test_size: int | None = option(None, "The same, of the test images.", minimum=1)
    round: str | None = option(
        None, "With `pkb score`: the MLPerf round whose rules apply. Default: inferred."
    )
    json_path: str | None = option(None, "A second place for the results, as JSON lines.")
    json_write_mode: str = option(
        "a", "Whether to append to --json_path or replace it.", choices=("a", "w", "ab", "wb")
    )
    collapse_labels: bool = option(True, "Writes `labels` text in place of a `metadata` object.")
    csv_path: str | None = option(None, "Also writes the results as CSV.")
    tidy_csv_path: str | None = option(
        None,
        "With `pkb history export`: writes one table for analysis, with a row for each sample.",
    )
    bigquery_table: str | None = option(
        None, "Also loads the results into [PROJECT:]DATASET.TABLE.", check=_check_table
    )
    bq_project: str | None = option(
        None, "The project of BigQuery's load jobs. Default: that of your credentials."
    )
    cloud_storage_bucket: str | None = option(
        None, "Also uploads the results to this bucket, as JSON lines.", check=_check_bucket
    )
    hourly_partitioned_cloud_storage_bucket: str | None = option(
        None, "The same, under YYYY/MM/DD/HH/ in US Pacific time.", check=_check_bucket
    )
    archive_bucket: str | None = option(
        None, "Uploads the run's folder, with its logs, to gs://BUCKET/PREFIX.", check=_check_bucket
    )
    history_db: str | None = option(
        None,
        "A file or gs://BUCKET/PREFIX for all runs. Default: XDG_DATA_HOME/accelbench/history.db.",
        check=_check_history,
    )
    ignore_labels: tuple[str, ...] = option(
        (), "Labels that do not set one series of the history apart from another.", repeatable=True
    )
    report_path: str | None = option(None, "Where the HTML report goes. Default: report.html.")
    summary_path: str | None = option(None, "Also writes the report's summary, as Markdown.")
    junit_path: str | None = option(None, "With `pkb nightly`: also writes JUnit XML.")
    webhook_url: Secret | None = option(
        None,
        f"With `pkb nightly`: where to post the outcome. Default: ${WEBHOOK_VARIABLE}, which "
        "keeps it out of the process list.",
        check=check_webhook,
    )
    webhook_style: str = option("slack", "What the webhook is sent.", choices=("slack", "json"))
    schedule_time: str = option(
        "02:00",
        "With `pkb schedule`: when a night begins. On a hosted runner, in UTC.",
        check=spelt(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", "a time of day, such as 02:00"),
    )
    schedule_time_zone: str | None = option(
        None,
        "With `pkb schedule kubernetes`: the zone of --schedule_time. Default: UTC.",
        check=spelt(r"[A-Z][\w+-]*(/[\w+-]+)*", "a time zone, such as Asia/Tokyo"),
    )
    schedule_dir: str = option("accelbench-schedule", "Where `pkb schedule` writes its files.")
    schedule_source: str | None = option(
        None,
        "GIT_ADDRESS#REVISION of accelbench. Default for github and cloudrun: this clone. "
        "For kubernetes, installing builds --schedule_image from it.",
        check=spelt(
            r"(https?://[^@/]+/|ssh://|file://|\w+@)[\w.@:/~+-]+(#\w[\w./-]*)?",
            "a git address with no password, such as https://HOST/accelbench.git#v1",
        ),
    )
    schedule_region: str = option(
        "us-central1",
        "Where the jobs of `pkb schedule cloudrun` run.",
        check=spelt(r"[a-z]+-[a-z]+[0-9]+", "a region, such as us-central1"),
    )
    schedule_image: str | None = option(
        None,
        "With `pkb schedule kubernetes`: the image that has pkb.",
        check=spelt(
            r"[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", "an image, such as REGISTRY/accelbench:v1"
        ),
    )
    schedule_claim: str | None = option(
        None,
        "With `pkb schedule kubernetes`: an existing volume claim for the history and the logs. "
        "Default: a new one, unless the history is in a bucket.",
        check=spelt(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "the name of a PersistentVolumeClaim"),
    )
    schedule_files: tuple[str, ...] = option(
        (),
        "With `pkb schedule kubernetes`: more files or folders that the suite reads.",
        repeatable=True,
    )
    completion_status_file: str | None = option(None, "A second place for the status file.")
    temp_dir: str = option(
        "", "Holds runs/RUN_URI, with results and logs. Default: XDG_DATA_HOME/accelbench."
    )
    log_level: str = option("info", "How much the console shows.", choices=_LOG_LEVELS)
    file_log_level: str = option("debug", "How much pkb.log holds.", choices=_LOG_LEVELS)

    def __post_init__(self) -> None:
        if not self.temp_dir:
            object.__setattr__(self, "temp_dir", default_temp_dir())

    @property
    def history_bucket(self) -> str | None:
        return self.history_db if (self.history_db or "").startswith("gs://") else None
