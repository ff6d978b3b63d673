import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.config.yaml_reader import YamlReader

documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text().filter("<<".__ne__), inner),
    max_leaves=20,
)


def read(text):
    return YamlReader().read(text, "f.yaml")


@given(documents, st.booleans())
def test_reads_what_pyyaml_writes(document, flow):
    assert read(yaml.safe_dump(document, default_flow_style=flow)) == document


@given(st.lists(st.sampled_from([*"[]{}:,-&*!|>'\"#?a1 \n\t", "<<", "!!int ", "0x", "---", "\0"])))
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(errors.Config.ParseError):
        document = read("".join(pieces))
        assert isinstance(document, dict | list | str | int | float | None)


def test_merge_keys_agree_with_pyyaml():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}\n"
    assert read(text) == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", r"f.yaml:3: duplicate key 'a' \(first on line 1\)"),
        ("a:\n\tb: 1\n", "f.yaml:2: .*not tabs"),
        ("a: &base 1\nb: *bsae\n", r"f.yaml:2: no anchor '&bsae'.*Did you mean '\*base'"),
        ("```yaml\na: 1\n```\n", "f.yaml:1: a Markdown code fence"),
        ("a: &a [*a]\n", "no anchor '&a'"),
        ("a: !!python/object/apply:os.getcwd []\n", "tag .* is not supported"),
        ("a: 1\n---\nb: 2\n", "f.yaml:3: a second YAML document"),
        ("a: [1,\nb: {\n", "f.yaml:3: not valid YAML"),
        ("[" * 100_000, "limit of 50 levels|nesting depth"),
        ("[" * 60 + "]" * 60, "limit of 50 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "limit of 100,000 values",
        ),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400)),
            "limit of 50 levels",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(text, message):
    with pytest.raises(errors.Config.ParseError, match=message):
        read(text)


def test_no_break_spaces_from_a_web_page_count_as_spaces_except_between_words():
    pasted = "a:\n  - b: [1, 2] # c\n    d: 3 \ne: f".replace(" ", "\xa0") + "\xa0g"
    assert read(pasted) == {"a": [{"b": [1, 2], "d": 3}], "e": "f\xa0g"}


@pytest.mark.parametrize("start", ["*", "&", "!", "!!"])
@pytest.mark.parametrize("key", ["password", "HF_TOKEN"])
def test_a_password_that_looks_like_markup_is_refused_and_not_repeated(key, start):
    with pytest.raises(errors.Config.ParseError, match=f"f.yaml:2: put '{key}' in quotes") as error:
        read(f"host:\n  {key}: {start}Tr0ub4dor\n  user: me\n")
    assert "Tr0ub4dor" not in str(error.value)


def test_a_password_may_have_an_anchor_or_be_an_alias():
    text = "a: {password: &shared x}\nb: {password: *shared}\nc: {password: &none ''}\n"
    assert read(text) == yaml.safe_load(text)
