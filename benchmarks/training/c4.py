"""C4 as MLCommons has tokenised it for Llama 3.1 8B, in Megatron's .bin and .idx files."""

import re
import struct
from collections.abc import Sequence
from dataclasses import replace

from accelbench.datasets.catalogue import GB, DataSet, Download
from accelbench.datasets.layouts import Incomplete, Layout, Window, matching, require
from accelbench.storage.base import File, Source

_TRAINING = "c4-train.en_6_text_document"
_VALIDATION = "c4-validation-91205-samples.en_text_document"
# The address and the md5s are those of training/metadata/ in github.com/mlcommons/r2-infra.
_ADDRESS = "https://training.mlcommons-storage.org/llama3_1/datasets/c4/llama3_1_8b"
_MD5S = {
    f"{_TRAINING}.bin": "c781dc1a0eeb5a0322ad3b528e25027e",
    f"{_TRAINING}.idx": "78b6262d170c7c9839253fdb4f944057",
    f"{_VALIDATION}.bin": "85944abe86263a9a12f283b34af10a2b",
    f"{_VALIDATION}.idx": "32d3afd6f81d320ca88c6675c27cf26f",
}
# Documents and tokens, as others who have the files report them. MLCommons gives only a total size.
# Reports of the validation tokens disagree, so there the md5 alone decides.
_COUNTS = {_TRAINING: (45_608_611, 20_994_193_570), _VALIDATION: (91_205, None)}
_VOCABULARY = 128_256

# workloads/data/megatron.py describes the format.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_INT32, _UINT16 = 4, 8
_TOKENS_SAMPLED = 1024


class _C4(DataSet):
    @property
    def published_checksums(self) -> dict[str, str | None]:
        """A subset has the same names, so `inspect` says which files are held to theirs."""
        return {}

    def recognise(self, files: Sequence[File]) -> Layout | None:
        if not (found := matching(files, rf"(?<![^/])({'|'.join(map(re.escape, _MD5S))})$")):
            return None
        require(_MD5S, found)
        return Layout("Megatron token files", list(found.values()))

    def inspect(self, layout: Layout, source: Source) -> Layout:
        """A pair with as many documents as the official one must be it, byte for byte."""
        files, is_partial = {file.name: file for file in layout.files}, False
        for stem, (all_documents, all_tokens) in _COUNTS.items():
            index, tokens = files[f"{stem}.idx"], files[f"{stem}.bin"]
            documents = _count_documents(source, index)
            _require_match(source, index, documents, tokens)
            md5s = {file: f"md5:{_MD5S[file.name]}" for file in (index, tokens)}
            if documents == all_documents:
                if all_tokens and tokens.size != 4 * all_tokens:
                    raise Incomplete(
                        f"has another tokenizer's {tokens.name}: expected {all_tokens:,} tokens "
                        f"in its {documents:,} documents, got {tokens.size // 4:,}"
                    )
                files |= {file.name: replace(file, checksum=md5) for file, md5 in md5s.items()}
            elif index.checksum == md5s[index]:  # It would fail only after the download.
                raise Incomplete(
                    f"has a {index.name} of {documents:,} documents, and MLPerf's has "
                    f"{all_documents:,}. To serve a subset, run `pkb data prepare c4` on it first"
                )
            else:
                is_partial = True
        return replace(layout, files=list(files.values()), is_partial=is_partial)


def _count_documents(source: Source, index: File) -> int:
    header = Window(source, index).read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise Incomplete(f"has a {index.name} that is no Megatron index: it starts with {header!r}")
    _, version, code, documents, groups = _HEADER.unpack(header)
    if version != 1:
        raise Incomplete(f"has a {index.name} of version {version}, and only 1 can be read")
    if code == _UINT16:
        raise Incomplete(
            f"has another tokenizer's {index.name}: its uint16 tokens cannot hold Llama 3.1's "
            "vocabulary. MLPerf's files for Llama 3.1 405B have the same names, and will not do"
        )
    if code != _INT32:
        raise Incomplete(f"has a {index.name} that is not an index of tokens: its type is {code}")
    if index.size != (size := _HEADER.size + 12 * documents + 8 * groups):
        raise Incomplete(
            f"has a {index.name} that is corrupt or cut short: expected {size:,} bytes, got "
            f"{index.size:,}"
        )
    if not documents:
        raise Incomplete(f"has a {index.name} that lists no documents")
    return int(documents)


def _require_match(source: Source, index: File, documents: int, tokens: File) -> None:
    """By where the last document ends, and by the first tokens."""
    if index.has_ranges:
        lengths_end = _HEADER.size + 4 * documents
        length = int.from_bytes(source.read(index, lengths_end - 4, 4), "little")
        offset = int.from_bytes(source.read(index, lengths_end + 8 * documents - 8, 8), "little")
        if tokens.size != (size := offset + 4 * length):
            raise Incomplete(
                f"has a {tokens.name} that is cut short, or is not the one that its index "
                f"describes: expected {size:,} bytes, got {tokens.size:,}"
            )
    start = Window(source, tokens).read(4 * _TOKENS_SAMPLED)
    if (most := max(struct.unpack_from(f"<{len(start) // 4}I", start), default=0)) >= _VOCABULARY:
        raise Incomplete(
            f"has a {tokens.name} that is corrupt, or is another tokenizer's: it has the id "
            f"{most:,}, and the vocabulary has {_VOCABULARY:,}"
        )


C4 = _C4(
    name="c4",
    title="C4: 45.6 million English web pages and 91,205 held out, in Llama 3.1's tokens",
    layout=f"{_TRAINING} and {_VALIDATION}, each as .bin and .idx",
    accepts=f"Megatron's .bin and .idx files of {_TRAINING} and {_VALIDATION}",
    folder="c4/llama31_8b",
    raw_bytes=86 * GB,
    source="https://training.mlcommons-storage.org",
    licence="ODC-BY (Allen Institute for AI), under Common Crawl's terms of use",
    downloads=tuple(Download.at(f"{_ADDRESS}/{name}", md5) for name, md5 in _MD5S.items()),
)
