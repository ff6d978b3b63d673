"""WMT English-German, the sentence pairs that the Transformer is trained on."""

import os
from collections.abc import Sequence

from accelbench.datasets.catalogue import DataSet, Download
from accelbench.datasets.layouts import Layout, matching, require
from accelbench.storage.base import File

# The sizes and SHA-256s are those that TensorFlow Datasets records for wmt_t2t_translate.
_FILES = {
    "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz": (
        657632379,
        "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
    ),
    "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz": (
        918311367,
        "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
    ),
    "https://data.statmt.org/wmt18/translation-task/training-parallel-nc-v13.tgz": (
        113157482,
        "17992b7e919cfb754c60f4e754148bc23b80706ad0ed7b34150831a554b40c91",
    ),
    "https://data.statmt.org/wmt19/translation-task/dev.tgz": (
        38654961,
        "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
    ),
}


class _Wmt(DataSet):
    @property
    def published_checksums(self) -> dict[str, str | None]:
        """WMT has published a dev.tgz in every year."""
        return {each.name: each.checksum for each in self.downloads if each.name != "dev.tgz"}

    def recognise(self, files: Sequence[File]) -> Layout | None:
        texts = matching(files, r"[^/]+\.(de|en)$")
        require((os.path.splitext(n)[0] + end for n in texts for end in (".de", ".en")), texts)
        if texts.keys() == {"train.de", "train.en", "dev.de", "dev.en"}:
            return Layout("sentence pairs", list(texts.values()))
        if not (chosen := texts or matching(files, r"[^/]+\.(tgz|tar\.gz)$")):
            return None
        return Layout(
            "parallel text",
            list(chosen.values()),
            action="sentences.pair",
            arguments=lambda place: {"paths": list(map(place, chosen))},
        )


WMT = _Wmt(
    name="wmt",
    title="WMT English-German: about 4.6 million sentence pairs, and newstest2013",
    layout="train.de, train.en, dev.de and dev.en, with a sentence on each line",
    accepts="WMT's archives, or your own pairs of files NAME.de and NAME.en",
    folder="wmt/pairs",
    raw_bytes=1750 * 10**6,
    prepared_bytes=1400 * 10**6,
    source="https://www.statmt.org/wmt18/translation-task.html",
    licence="For research, under the terms of Europarl, Common Crawl and News Commentary",
    downloads=tuple(
        Download(url.rpartition("/")[2], url, f"sha256:{sha256}", size)
        for url, (size, sha256) in _FILES.items()
    ),
)
