"""Scores summaries by the method of MLPerf's reference for Llama 3.1 8B."""

import multiprocessing
import os
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from nltk.tokenize import punkt
from rouge_score.rouge_scorer import RougeScorer

_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_PAIRS_IN_A_TASK = 256

# Only ROUGE-Lsum depends on where sentences end. The reference splits them with Punkt's trained
# model, which is a download. The same algorithm with the abbreviations of news comes very near.
_ABBREVIATIONS = """
    mr mrs ms dr prof jr sr st gen col lt sgt maj adm gov sen rep reps messrs
    inc corp co ltd bros vs v ft ave a.m p.m u.s u.s.a u.k u.n d.c l.a n.y n.j n.c ph.d
    jan feb aug sep sept oct nov dec ala ariz calif colo conn fla ga ill mich minn pa va wash
"""
_parameters = punkt.PunktParameters()
_parameters.abbrev_types = set(_ABBREVIATIONS.split())
_SPLITTER = punkt.PunktSentenceTokenizer(_parameters)


def score(summaries: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Mean F-measures in percent, and the summaries' characters and number."""
    summaries = [_by_sentence(each) for each in summaries]
    scorer = RougeScorer(_KINDS, use_stemmer=True)
    # On one core the whole set takes minutes, of a machine that is rented.
    processes = min(os.cpu_count() or 1, len(summaries) // _PAIRS_IN_A_TASK + 1)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        pairs = map(_by_sentence, references), summaries
        scores: list[Any] = list(pool.map(scorer.score, *pairs, chunksize=_PAIRS_IN_A_TASK))
    means = {kind: statistics.fmean(each[kind].fmeasure for each in scores) for kind in _KINDS}
    percents = {kind: round(100 * mean, 4) for kind, mean in means.items()}
    return percents | {"gen_len": sum(map(len, summaries)), "gen_num": len(summaries)}


def _by_sentence(text: str) -> str:
    return "\n".join(_SPLITTER.tokenize(text.strip()))
