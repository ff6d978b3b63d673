"""`pkb [flags]`: plans the runs, and carries them out unless it is a dry run."""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator

import accelbench
from accelbench import errors, providers
from accelbench.cli import plan_report, reports
from accelbench.cli.console import Console
from accelbench.cli.plan_report import Plan
from accelbench.cli.request import Request
from accelbench.config import stages
from accelbench.config.invocation import default_temp_dir
from accelbench.config.options import values_of
from accelbench.config.specs import RunSpec
from accelbench.config.spelling import counted
from accelbench.results import uploads
from accelbench.results.status import RunResult, Status
from accelbench.runner import budget, data_checks, flag_labels, preflight, reservations, turns
from accelbench.runner.run_folder import RunFolder
from accelbench.runner.suite import Suite
from accelbench.runtimes import pod_image

_log = logging.getLogger(__name__)
_LOG_FILE = "pkb.log"


def resolve(request: Request, run_uri: str) -> list[RunSpec]:
    request.bridge.set_for_good(values_of(request.invocation) | {"run_uri": run_uri})
    runs = map(providers.with_hardware, request.planner.runs())
    found = [request.catalog[each.name].with_data(each) for each in runs]
    if _only_gives_back(request):
        return found
    return [pod_image.settled(each, request.catalog[each.name].check) for each in found]


def _only_gives_back(request: Request) -> bool:
    """What it takes to make machines and run on them must not stand in the way of that."""
    return stages.parse(request.invocation.run_stage)[0] in stages.GIVING_BACK


def plan(request: Request, run_uri: str, *, asks_benchmarks: bool = True) -> list[RunSpec]:
    """The runs, checked as far as they can be without a network."""
    runs = resolve(request, run_uri)
    if _only_gives_back(request):
        return runs
    preflight.validate(runs)
    # In a pod, all of a benchmark's commands run in the image.
    on_hosts = [each for each in runs if not any(m.abilities.is_pod for m in each.machines)]
    flag_labels.check_image(on_hosts, request.catalog)
    if asks_benchmarks:
        for each in runs:
            request.catalog[each.name].check(each)
    return runs


def run(request: Request, console: Console, *, is_resuming: bool = False) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    flags = request.invocation
    if flags.format == "json" and not (flags.dry_run or is_resuming):
        raise errors.Config.InvalidValue(
            "--format=json goes with --dry_run or a subcommand. For results, use --json_path."
        )
    folder = request.earlier_run or RunFolder(flags.temp_dir, flags.run_uri or os.urandom(4).hex())
    runs = plan(request, folder.run_uri)
    provisions = stages.Stage.PROVISION in stages.parse(flags.run_stage)
    rotations: list[turns.Rotation] = []
    if provisions and not flags.dry_run:
        runs = list(map(reservations.placed, runs))
    if provisions or flags.dry_run:
        plans, rotations = _rehearse(request, runs, folder.run_uri)
        if flags.dry_run:
            return plan_report.render(plans, rotations, flags), 0
        allowances = {each.run.uid: each.allowance for each in plans}
    else:  # A later stage only finishes the runs that have begun, so none takes a turn.
        allowances = budget.for_held_machines(runs, request.catalog)

    suite = Suite(
        runs,
        request.catalog,
        flags,
        folder,
        allowances,
        is_resuming=is_resuming,
        rotations=rotations,
    )
    suite.preflight()
    if provisions:
        preflight.warn_of_caveats(runs, request.catalog)
        uploads.check(flags)
    with working_in(folder, request, console):
        results = suite.execute()
        console.end_bar()
        summary = _summary(results, suite, folder, flags.temp_dir)
        _log.debug("Summary:%s", summary)
        for problem in (problems := uploads.deliver(flags, folder.path)):
            _log.error("%s", problem)
    own = (each.status for each in results if not each.is_inherited)
    has_failed = suite.was_stopped or any(status is not Status.SUCCEEDED for status in own)
    if flags.format == "json":
        summary = reports.as_json({"runs": [each.as_line() for each in results]})
    return summary, int(has_failed or bool(problems))


def _rehearse(
    request: Request, runs: list[RunSpec], run_uri: str
) -> tuple[list[Plan], list[turns.Rotation]]:
    """A dry run gets the rotations also without --reuse_machines, to say what they would save."""
    flags, catalog = request.invocation, request.catalog
    turns.check(flags)
    egress = {} if flags.dry_run else data_checks.survey(runs, catalog, flags)
    allowances, rotations = budget.allowances(runs, catalog, flags, run_uri, egress), []
    if flags.reuse_machines or flags.dry_run:
        rotations = turns.rotations(runs, catalog, allowances)
    if flags.reuse_machines:
        allowances = turns.with_later_turns(allowances, rotations)
    for each in runs:
        reservations.require_time(each, allowances[each.uid])
    requests = preflight.rehearse(runs, allowances, run_uri)
    preflight.require_deadlines(runs, requests)
    return [Plan(r, allowances[r.uid], requests[r.uid], catalog[r.name]) for r in runs], rotations


@contextlib.contextmanager
def working_in(folder: RunFolder, request: Request, console: Console) -> Iterator[None]:
    flags = request.invocation
    console.is_live &= flags.run_processes == 1  # Several processes cannot share one bar.
    with folder.claimed(), console.also_logging_to(folder.path / _LOG_FILE, flags.file_log_level):
        folder.save_launch(request.launch)
        _log.info("accelbench %s, run %s", accelbench.__version__, folder.run_uri)
        yield


def _summary(results: list[RunResult], suite: Suite, folder: RunFolder, temp_dir: str) -> str:
    lines = ["", reports.closing_table(results), ""]
    if count := sum(result.sample_count for result in results):
        lines.append(f"Results: {suite.results_path} ({counted(count, 'sample')})")
    lines.append(f"Log:     {folder.path / _LOG_FILE}")
    if folder.uids_with_machines():
        words = [f"--run_uri={folder.run_uri}", "--run_stage=cleanup,teardown"]
        if temp_dir != default_temp_dir():
            words.append(f"--temp_dir={folder.path.parent.parent}")
        lines.append(f"The machines are still held. To give them back: pkb {shlex.join(words)}")
    return "\n".join(lines)
