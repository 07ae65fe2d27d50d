import pytest

from berth.model.values import Invalid
from berth.plugins.loading import Unknown, load

GROUP = "berth.tested"


def found(name, folder):
    return load(name, {"Integer": int}, GROUP, folder)


def test_a_built_in_name(tmp_path):
    assert found("Integer", tmp_path) is int


def test_an_entry_point(tmp_path, monkeypatch):
    (metadata := tmp_path / "extra-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{GROUP}]\nMapping = builtins:dict\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert found("Mapping", tmp_path) is dict
    with pytest.raises(Unknown, match="did you mean 'Mapping'"):
        found("Maping", tmp_path)


def test_a_file_is_run_again_only_after_an_edit(tmp_path):
    file, source = tmp_path / "mine.py", "import dataclasses\n@dataclasses.dataclass\nclass Mine:\n    size: 'int' = {}"
    file.write_text(source.format(1))
    first = found("mine.py:Mine", tmp_path)
    assert found(f"{file}:Mine", tmp_path / "elsewhere") is first
    file.write_text(source.format(2))
    assert (first().size, found("mine.py:Mine", tmp_path)().size) == (1, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot be loaded: FileNotFoundError"),
        ("class Mine(", r"cannot be loaded: SyntaxError.*mine\.py, line 1"),
        ("raise SystemExit(3)", "cannot be loaded: SystemExit"),
        ("class Other: ...", "has no attribute 'Mine'"),
        ("Mine = 3", "is not a class"),
    ],
)
def test_a_bad_file_is_refused_every_time(tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    for _ in range(2):
        with pytest.raises(Invalid, match=message):
            found("mine.py:Mine", tmp_path)
