"""The examples in the README and the manual run as written, and print what the pages show."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from fastkmcc.cli import main
from tests.problems import make_contaminated_data

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND_PAGES = [ROOT / "README.md", ROOT / "docs" / "cli.md"]
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)


def find_examples(page):
    """Return each code block's language and source, and the text block that follows it, if any."""
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


def assert_output_matches(actual, expected):
    """``...`` matches any text. A decimal of 3 or more significant digits may differ by 10%, as fits vary by CPU."""
    pattern, expected_numbers = "", []
    for token in re.findall(r"\.\.\.|\s+|\d+\.\d+(?!\d*\.\.\.)|.", expected.strip()):
        if len(token.replace(".", "").lstrip("0")) >= 3 and not token.isspace():
            pattern += r"(\d+\.?\d*)"
            expected_numbers.append(float(token))
        else:
            pattern += ".*?" if token == "..." else r"\s+" if token.isspace() else re.escape(token)
    match = re.fullmatch(pattern, actual.strip(), re.DOTALL)
    assert match, f"Expected:\n{expected}\nGot:\n{actual}"
    assert [float(number) for number in match.groups()] == pytest.approx(expected_numbers, rel=0.1)


@pytest.mark.parametrize("actual", ["RMSE 2.50 in 7 rows", "RMSE nan in 7 rows", "RMSE 1.25 in 8 rows", ""])
def test_wrong_output_is_detected(actual):
    assert_output_matches("RMSE  1.3 in 7 rows.", "RMSE 1.25 in 7 ...")
    with pytest.raises(AssertionError):
        assert_output_matches(actual, "RMSE 1.25 in 7 ...")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a directory with the tables that the examples read."""
    for name, seed in (("today", 1), ("plant", 0)):
        X, y = make_contaminated_data(300, seed=seed)
        table = pd.DataFrame(X, columns=["flow", "load", "heat"]).assign(power=y)
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "readings").mkdir()
    table.to_parquet(tmp_path / "readings" / "part.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name)
def test_examples(page, working_directory, capsys):
    namespace = {"__name__": "__main__"}
    for language, source, expected in find_examples(page):
        if language == "python":
            exec(source, namespace)
        elif expected or page in COMMAND_PAGES:
            for line in re.findall(r"^fastkmcc (.*)", source, re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0
        output = capsys.readouterr().out
        if expected or language == "python":
            assert_output_matches(output, expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
