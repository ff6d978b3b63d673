"""MLPerf's scenarios for a language model, and its accuracy mode, through LoadGen."""

import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..data.reporting import DataError
from . import point, probes, prompts
from .articles import Articles
from .pool import Pool
from .probes import NoNumber
from .request import Prompt, Request
from .tester import Settings, Tester

_LEAST_STREAMS = 512
"""What the pool is sized for, as the server may take more than we expect."""

_MAY_BE_CACHED = (
    "MLPerf's articles are sent again and again, and this server does not say whether it serves "
    "them from its prefix cache. Have it report cached_tokens (vLLM: "
    "--enable-prompt-tokens-details), let accelbench start the engine, or leave out "
    "--llm_serving_dataset."
)


def run(request: Request, folder: Path) -> dict[str, Any]:
    """The logs that stay are those of the test that counts, in the folders of a submission."""
    settings = Settings(**request.loadgen)
    is_accuracy = settings.mode == "accuracy"
    place = Path(settings.benchmark or "", request.step)
    place /= "accuracy" if is_accuracy else "performance/run_1"
    articles = None
    if settings.dataset:
        as_tokens = settings.sends_token_ids
        articles = Articles(settings.dataset, settings.most_articles, as_tokens=as_tokens)
    prompt_at = articles.prompt if articles else _never_the_same(request)
    folder.mkdir(parents=True, exist_ok=True)

    with Pool(request, max(settings.streams, _LEAST_STREAMS), keeps_text=is_accuracy) as pool:
        tester = Tester(pool, request, prompt_at, len(articles or ()), folder / place)
        try:
            if not point.warm_up(pool, request, prompt_at, min(settings.streams, 64)):
                raise NoNumber(*pool.tally.problems())
            if is_accuracy:
                more = tester.accuracy()
            else:
                alone = probes.lone_requests(pool, request, prompt_at)
                may_cache = not (
                    request.is_cache_off or pool.tally.facts()["reports_cached_tokens"]
                )
                if articles and may_cache:
                    raise NoNumber(_MAY_BE_CACHED)
                more = tester.offline() if request.step == "Offline" else tester.server(alone)
        except (NoNumber, DataError, OSError) as error:
            if tester.is_valid_in_logs:  # They know nothing of it, and would earn a score.
                shutil.rmtree(folder / place)
            if not isinstance(error, NoNumber):
                raise
            return {"problems": list(error.args), "facts": pool.tally.facts()}

    facts = pool.tally.facts() | {"processes": pool.processes}
    result = {"problems": [], **pool.tally.figures(), **more, "facts": facts}
    if articles:
        result["articles"] = len(articles)
        if is_accuracy:
            result["report"] = str(place / _score(articles, folder / place).name)
    return result


def _never_the_same(request: Request) -> Callable[[int], Prompt]:
    """LoadGen repeats its indexes, within a test and from one to the next."""
    source, indexes = prompts.source(request), itertools.count()
    return lambda _: source.prompt(next(indexes))


def _score(articles: Articles, folder: Path) -> Path:
    from . import rouge  # Only accuracy mode has its packages.

    logged = json.loads((folder / "mlperf_log_accuracy.json").read_bytes())
    found = {each["qsl_idx"]: bytes.fromhex(each["data"]).decode() for each in logged}
    if len(found) != len(articles):
        raise DataError(f"LoadGen logged summaries of {len(found)} of {len(articles)} articles.")
    summaries = [found[index] for index in range(len(articles))]
    (folder / "summaries.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in summaries))
    (report := folder / "accuracy.txt").write_text(
        f"{rouge.score(summaries, articles.references)}\n"
    )
    return report
