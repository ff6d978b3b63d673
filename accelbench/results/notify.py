"""Tells a webhook how a night went. Its address is a secret, so nothing here repeats it."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from accelbench.config.addresses import check_webhook
from accelbench.config.invocation import WEBHOOK_VARIABLE, Invocation
from accelbench.config.secrets import Secret
from accelbench.config.spelling import counted
from accelbench.results.night import LEFT_OUT, Entry, Night
from accelbench.results.records import jsonable
from accelbench.results.regressions.model import Alert, Analysis, Notice

_TIMEOUT_SECONDS = 15
_PAUSES = (1, 4)
"""Between tries, in seconds, unless the server names its own."""
_LONGEST_PAUSE = 30
_MAX_ITEMS, _MAX_ITEM_LENGTH = 8, 680
"""For each part of a chat message. Slack cuts one off at 40,000 characters."""


class _News(NamedTuple):
    new: Sequence[Alert]
    old: Sequence[Alert]
    notices: Sequence[Notice]

    def noted(self, kind: str) -> list[str]:
        return [f"{each.title}\n    {each.detail}" for each in self.notices if each.kind == kind]


def send(flags: Invocation, night: Night, analysis: Analysis | None) -> list[str]:
    """Returns the problems. A quiet night is told too, so that no message means no night."""
    address = (flags.webhook_url or Secret(os.environ.get(WEBHOOK_VARIABLE, ""))).reveal().strip()
    try:
        check_webhook(address)
    except ValueError as error:
        return [f"{WEBHOOK_VARIABLE} {error}"]
    if not address:
        return []
    alerts = analysis.alerts if analysis else ()
    new = [alert for alert in alerts if alert.key in night.new_alerts]
    old = [alert for alert in alerts if alert.key not in night.new_alerts]
    news = _News(new, old, analysis.notices if analysis else ())
    style = _as_json if flags.webhook_style == "json" else _as_slack
    failure = _post(address, style(night, news))
    return [f"The notification was not delivered: the webhook {failure}."] if failure else []


def _as_json(night: Night, news: _News) -> Any:
    def named(alert: Alert) -> dict[str, str]:
        return {"kind": alert.kind, "key": alert.key, "test": alert.test, "title": alert.title}

    return jsonable(
        asdict(night)
        | {
            "headline": _headline(night, news),
            "cost_usd": night.cost_usd,
            "new_alerts": [named(alert) | {"detail": alert.detail} for alert in news.new],
            "open_alerts": [named(alert) for alert in news.old],
            "notices": [notice.as_json() for notice in news.notices],
        }
    )


def _as_slack(night: Night, news: _News) -> Any:
    parts = {
        "New alerts": [f"{alert.title}\n    {alert.detail}" for alert in news.new],
        "Failed": [_with_cause(entry) for entry in _entries(night, "FAILED")],
        "Problems": night.problems,
        "Left out": [_with_cause(entry) for entry in _entries(night, LEFT_OUT)],
        "Still open": [alert.title for alert in news.old],
        "Forked": news.noted("fork"),
        "Too few nights": news.noted("too few nights"),
    }
    lines = [_headline(night, news)]
    for heading, items in parts.items():
        lines += ["", heading] if items else []
        lines += [f"• {_shortened(item)}" for item in items[:_MAX_ITEMS]]
        if len(items) > _MAX_ITEMS:
            lines.append(f"• and {len(items) - _MAX_ITEMS:,} more, which the report lists")
    lines += ["", f"Run {night.run_uri}, cost {night.spending}"]
    return {"text": _without_pings("\n".join(lines)), "mrkdwn": False, "unfurl_links": False}


def _headline(night: Night, news: _News) -> str:
    counts = {
        "new alert": len(news.new),
        "open alert": len(news.old),
        "problem": len(night.problems),
        "notice": len(news.notices),
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    passed, total = len(_entries(night, "SUCCEEDED")), len(night.entries)
    parts.append(f"{passed} of {total} runs succeeded" if total else "nothing ran")
    return f"accelbench {night.suite}: {', '.join(parts)}"


def _entries(night: Night, status: str) -> list[Entry]:
    return [entry for entry in night.entries if entry.status == status]


def _with_cause(entry: Entry) -> str:
    return ": ".join(filter(None, (entry.name, entry.reason)))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_ITEM_LENGTH else f"{text[:_MAX_ITEM_LENGTH]}…"


def _without_pings(text: str) -> str:
    """Slack pings for <!channel>. Others that take its format ping for a bare @channel."""
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    text = re.sub(r"(?<![^\W_])@", "@\N{ZERO WIDTH SPACE}", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _post(address: str, document: Any) -> str | None:
    """Says what went wrong, in our own words: those of `requests` hold the address."""
    import requests

    for pause in (*_PAUSES, None):
        asked = ""
        try:
            with (
                _nothing_logged(),
                # A redirect would turn the POST into a GET, which succeeds and says nothing.
                requests.post(
                    address,
                    json=document,
                    timeout=_TIMEOUT_SECONDS,
                    allow_redirects=False,
                    stream=True,
                ) as reply,
            ):
                status, asked = reply.status_code, reply.headers.get("Retry-After", "")
            if status // 100 == 2:
                return None
            failure = f"answered with status {status}"
            if status < 500 and status not in (408, 429):
                break
        except requests.Timeout:
            failure = f"did not answer in {_TIMEOUT_SECONDS:g} s"
        except Exception as error:
            failure = f"could not be reached ({type(error).__name__})"
        if pause is not None:
            time.sleep(min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return failure


@contextlib.contextmanager
def _nothing_logged() -> Iterator[None]:
    """urllib3 logs the path of each request."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
