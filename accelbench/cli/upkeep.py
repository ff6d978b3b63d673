"""`pkb doctor` and `pkb sweep`. Each returns what to print, and the exit status."""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from accelbench import errors, providers
from accelbench.cli import data, reports, run
from accelbench.cli.request import Request
from accelbench.config.options import build
from accelbench.config.settings import Machines, Ssh
from accelbench.config.specs import RunSpec
from accelbench.findings import Finding
from accelbench.runner import budget, preflight
from accelbench.runner import sweep as sweeper
from accelbench.runner.catalog import Benchmark

_log = logging.getLogger(__name__)
_VERDICTS = {True: "ok", False: "PROBLEM", None: "unknown"}


def doctor(request: Request) -> tuple[str, int]:
    """Examines what the same flags would run."""
    runs = run.plan(request, "doctor", asks_benchmarks=False)
    # Runs of a matrix mostly want the same machines, and one look at those is enough.
    distinct = {(tuple(each.machines), each.placement): each for each in runs}.values()
    findings = dict.fromkeys(
        finding
        for each in distinct
        for cloud in sorted({machine.cloud for machine in each.machines})
        for finding in providers.for_cloud(cloud).diagnose(each)
    )
    for each in runs:
        findings |= dict.fromkeys(_examine(request.catalog[each.name], each))
    findings |= dict.fromkeys(_examine_plan(request, runs))
    status = int(any(finding.is_fine is False for finding in findings))
    if request.invocation.format == "json":
        return reports.as_json(
            {"ok": not status, "findings": [f._asdict() for f in findings]}
        ), status
    rows = []
    for finding in findings:
        rows.append((_VERDICTS[finding.is_fine], finding.subject, finding.detail))
        if finding.remedy and not finding.is_fine:
            rows.append(("", "", f"-> {finding.remedy}"))
    return reports.table(rows), status


def _examine(benchmark: Benchmark, each: RunSpec) -> list[Finding]:
    findings = benchmark.diagnose(each)
    if not any(finding.is_fine is False for finding in findings):  # Or it would be said twice.
        benchmark.check(each)
        findings += [Finding("caveat", None, caveat) for caveat in benchmark.caveats(each)]
    return findings


def _examine_plan(request: Request, runs: list[RunSpec]) -> Iterator[Finding]:
    """Prices, the cap and the requests, as a dry run checks them."""
    try:
        allowances = budget.allowances(runs, request.catalog, request.invocation, "doctor", {})
        preflight.rehearse(runs, allowances, "doctor")
    except errors.BadInput as error:
        # A night deals its budget out as it goes, and leaves out what does not fit.
        is_nightly = "deadline_minutes" in request.planner.flags
        is_fine = None if is_nightly and isinstance(error, budget.DoesNotFit) else False
        yield Finding("plan", is_fine, str(error))


def sweep(request: Request) -> tuple[str, int]:
    flags, invocation = request.planner.flags, request.invocation
    result = sweeper.survey(build(Machines, flags).cloud, flags, invocation.run_uri)
    if invocation.delete and not invocation.dry_run:
        sweeper.delete_due(result, build(Ssh, flags).outage_seconds)
    status = int(bool(result.gaps) or any(found.failure for found in result.found))
    kept = _kept(request)
    if invocation.format == "json":
        resources = [
            {**asdict(each), **asdict(each.resource), "resource": str(each.resource)}
            for each in result.found
        ]
        return reports.as_json({"resources": resources, "gaps": result.gaps, "kept": kept}), status

    rows = [
        (str(f.resource), f.resource.account, f.resource.run_id[:-37], _fate(f))
        for f in result.found
    ]
    lines = [reports.table([("RESOURCE", "ACCOUNT", "RUN", "STATE"), *rows])] if rows else []
    if due := sum(
        found.is_due and not (found.is_deleted or found.failure) for found in result.found
    ):
        lines.append(f"{due} to delete. Add --delete to do so.")
    lines += [f"INCOMPLETE: could not list {gap}" for gap in result.gaps]
    lines += [data.disk_table(kept)] if kept else []
    return "\n".join(lines) or "Nothing of accelbench's is left.", status


def _kept(request: Request) -> list[dict[str, Any]]:
    """They are not the sweep's to delete, so it does not fail for want of seeing them."""
    is_about_one_run = bool(request.invocation.run_uri) and "project" not in request.planner.flags
    if is_about_one_run or build(Machines, request.planner.flags).cloud not in providers.CLOUDS:
        return []
    try:
        return data.kept_disks(request)
    except errors.Error as error:
        _log.warning("Could not list the snapshots of data sets: %s", error)
        return []


def _fate(found: sweeper.Found) -> str:
    if found.failure:
        return f"NOT DELETED: {found.failure}"
    if found.is_deleted:
        return "deleted" if found.is_listed else "already gone"
    where = "" if found.is_listed else " (only in the journal)"
    expiry = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(found.resource.expires))
    return f"due{where}" if found.is_due else f"kept; its time is up at {expiry}{where}"
