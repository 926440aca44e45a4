import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.yaml_io import Tagged, TypedFile, line_of, read_yaml

DOCUMENTS = st.dictionaries(
    st.text("abc_", min_size=1),
    st.recursive(st.integers() | st.floats(allow_nan=False) | st.text("xyz é:#") | st.none(), st.lists, max_leaves=8),
    min_size=1,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("yaml") / "my file.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


@given(DOCUMENTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_a_document_reads_the_same_in_any_encoding_and_line_ending(read, document, encoding, newline):
    assert read(yaml.safe_dump(document, allow_unicode=True).replace("\n", newline).encode(encoding)) == document


@given(st.text("ab:-[]{}&*!'\" \n\t1.e<,?|", max_size=30))
def test_any_text_is_read_or_refused_in_one_line(read, text):
    try:
        outcome = read(text)
    except InputError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or ("my file.yaml: " in outcome and "\n" not in outcome)


def test_numbers_as_people_type_them(read):
    assert read("a: [1e-3, 2E3, -.5, 100., 50, +1.5e2, .*, 1e]") == {"a": [0.001, 2000, -0.5, 100, 50, 150, ".*", "1e"]}


def test_python_tags_are_inert(read, tmp_path):
    document = read(f"a: !!python/tuple [1, 2]\nb: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert document == {
        "a": [1, 2],
        "b": Tagged("tag:yaml.org,2002:python/object/apply:os.mkdir", [f"{tmp_path}/made"]),
    }
    assert not (tmp_path / "made").exists()


def test_anchors_and_merges_work(read):
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("key", "under", "line"),
    [
        (["node", "own", "a.b"], [], 6),
        (["list", 1], ["node", "own"], 9),
        (["merged"], ["node", "own"], 2),
        (["own", "absent"], ["node"], 4),
        (["absent"], ["node", "own"], None),
    ],
)
def test_a_key_has_its_own_line_or_that_of_its_section(tmp_path, key, under, line):
    text = "shared: &shared\n  merged: 1\nnode:\n  own:\n    <<: *shared\n    a.b: 2\n    list:\n    - x\n    - y\n"
    (tmp_path / "a.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    assert line_of(tmp_path / "a.yaml", key, under) == line


def test_a_section_that_an_override_changed_blames_both(tmp_path):
    (tmp_path / "a.yaml").write_text("node:\n  gains:\n    kp: 1\n")
    file = TypedFile(tmp_path / "a.yaml", ["gains.kd=2", "seed=1"], under=("node",), title="a")
    with pytest.raises(InputError) as error, file.locating_errors():
        raise InputError("they do not fit.", "gains")
    assert str(error.value) == "a: line 2 or override 'gains.kd=2': gains: they do not fit."


def test_launch_files_can_import_the_reader_without_pydantic_or_numpy():
    code = "import sys, thrust_rl_ros.utils.yaml_io; print({'pydantic', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "set()\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [1\nc: 2", "line 3 is not valid YAML: while parsing a flow sequence on line 2, expected ',' or ']'"),
        ("```yaml\na: 1\n```", "line 1 is not valid YAML: .*found character '`' that cannot start any token"),
        ("a:\n\tb: 1", r"line 2 is not valid YAML: .*found character '\\t'"),
        ("a:\xa01\nb: 2", "line 2 is not valid YAML: mapping values are not allowed here"),
        ("a: 1\nb:2\nc: 3", "line 3 is not valid YAML: .*key on line 2, could not find expected ':'"),
        ("a: 1\nb: 2\na: 3", "line 3 repeats the key 'a'"),
        ("- 1", "key: value"),
        (b"a: \xff\xfe\xfd", "UTF-8"),
        ("a: !!int x", "not readable"),
        ("a: " + "[" * 5000, "nested more than 32"),
        ("a: &a [*a]", "more than 200000 values"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "200000 values"),
        ("a: " + "x" * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_yaml_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
