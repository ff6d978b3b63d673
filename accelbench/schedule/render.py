"""From a schedule to the text of its files."""

from pathlib import Path

import jinja2

from accelbench import errors
from accelbench.config.invocation import SECRET_FLAGS_VARIABLE, SECRET_VARIABLES, WEBHOOK_VARIABLE
from accelbench.schedule import plan as plans
from accelbench.schedule import quoting
from accelbench.schedule.plan import Schedule


def render(target: str, schedule: Schedule) -> tuple[dict[str, str], str]:
    """The files by name, and the commands that install them."""
    plan = schedule.plan
    _check_printable([plan.nightly, plan.sweeps, str(plan.folder), schedule.shared])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(quoting.FILTERS)
    hour, minute = map(int, plan.flags.schedule_time.split(":"))
    environment.globals |= schedule.shared | {
        "plan": plan,
        "name": plan.name,
        "limit": plan.limit,
        "files": list(schedule.files),
        "hour": hour,
        "minute": minute,
        "sweep_minute": (minute + 37) % 60,  # Clear of the sweep that begins the night.
        "grace_minutes": plans.GRACE_MINUTES,
        "sweep_minutes": plans.SWEEP_MINUTES,
        "secret_variables": SECRET_VARIABLES,
        "secret_names": {WEBHOOK_VARIABLE: "webhook", SECRET_FLAGS_VARIABLE: "flags"},
    }
    texts = {
        name: environment.get_template(f"{template}.j2").render(given)
        for name, (template, given) in schedule.files.items()
    }
    return texts, environment.get_template(f"{target}.install.j2").render()


def _check_printable(value: object) -> None:
    """A line break would end a unit's setting, or a crontab's line."""
    if isinstance(value, str) and not value.isprintable():
        raise errors.Config.InvalidValue(
            f"A schedule cannot hold the line break or control character in {value!r}."
        )
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_printable(item)
