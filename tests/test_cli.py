"""The command: as installed, and in this process where that is only quicker."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxmle
from jaxmle._cli.commands import app

FORMULA = "count ~ x + `größe cm` + group"


@pytest.fixture
def table(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXMLE_NO_CACHE", "1")
    table = frame.round(4).rename(columns={"z": "größe cm"})
    table.to_csv("data.csv", index=False)
    return table


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def printed(*arguments, **options):
    return pd.read_csv(io.StringIO(run(*arguments, "--format", "csv", **options).stdout))


def test_the_installed_command_reads_a_pipe_and_keeps_a_private_cache(table, tmp_path):
    command = Path(sys.executable).with_name("jaxmle")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "JAXMLE_NO_CACHE": "", "LC_ALL": "C"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def call(*arguments):
        with open("data.csv", "rb") as file:
            return subprocess.run(
                [command, *arguments], stdin=file, capture_output=True, env=environment, encoding="utf-8"
            )

    fitted, fit = call("fit", "poisson", "-", FORMULA, "--save", "my.fit"), jaxmle.fit("poisson", table, FORMULA)
    assert (fitted.returncode, fitted.stdout, fitted.stderr) == (0, fit.summary() + "\n", "")
    assert_allclose(pd.read_csv(io.StringIO(call("predict", "my.fit", "-").stdout))["mean"], fit.predict())
    mistake = call("fit", "poisson", "data.csv", "count ~ grop")
    assert (mistake.returncode, mistake.stdout) == (2, "")
    assert mistake.stderr.startswith("Error: There is no column `grop`. Did you mean `group`?")
    if sys.platform == "linux":
        cache = tmp_path / "cache" / "jaxmle"
        assert cache.stat().st_mode & 0o077 == 0 and list(cache.glob("*cache"))


def test_help_imports_nothing_slow():
    code = "import sys, jaxmle._cli.commands as c; c.app(['fit', '-h'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--freq-weights" in words and not {"jax", "numpy", "pandas", "duckdb"} & set(words)


def test_options_reach_the_fit(table):
    options = ["--event", "hit", "--formula", "shape ~ x", "--freq-weights", "w", "--offset", "log_exposure"]
    found = printed(
        "fit", "weibull", "data.csv", "wait ~ x", *options, "--cluster", "count", "--profile", "--plot", "a.svg"
    )
    model, predictors = jaxmle.censored("weibull", event="hit"), {"scale": "wait ~ x", "shape": "~ x"}
    fit = jaxmle.fit(model, table, predictors, freq_weights="w", offset="log_exposure")
    assert_allclose(found.iloc[:, 1:7], fit.table(cluster="count"))
    assert_allclose(found[["profile_lower", "profile_upper"]], fit.profile_interval().iloc[:, :2])
    assert "<svg" in Path("a.svg").read_text()
    report = json.loads(run("fit", "normal", "data.csv", "height", "--fixed", "sigma=2", "--format", "json").stdout)
    assert report["status"] == "converged" and report["estimates"][0]["se"] == pytest.approx(2 / 240**0.5)
    assert all(name in run("models").stdout for name in jaxmle.list_models())


def test_groups_are_fitted_saved_and_predicted(table):
    found = printed("fit", "logistic", "data.csv", "hit ~ x", "--by", "group", "--save", "fits")
    fits = jaxmle.fit_many("logistic", table, "hit ~ x", by="group")
    assert_allclose(found.estimate, fits.table().estimate)
    assert_allclose(printed("predict", "fits", "data.csv")["mean"], fits.predict(table))


def test_a_model_in_a_file(table):
    Path("mine.py").write_text(
        "def own(height, mu, s):\n    return -(height - mu) ** 2 / s\ndef bad(height, mu):\n    return typo\n"
    )
    found = printed("fit", "mine.py:own", "data.csv", "height", "--param", "mu=0", "--fixed", "s=2", "--save", "own")
    assert found.estimate.item() == pytest.approx(table.height.mean())
    assert_allclose(
        printed("predict", "own", "data.csv", "--model", "mine.py:own", "--kind", "mu").mu, table.height.mean()
    )
    assert (
        "mine.py, line 4: NameError"
        in run("fit", "mine.py:bad", "data.csv", "height", "--param", "mu=0", code=2).stderr
    )


def test_a_fit_that_does_not_converge_prints_and_exits_with_3(table):
    result = run("fit", "poisson", "data.csv", "count ~ x + I(2 * x)", code=3)
    assert "Not identified" in result.stdout and result.stderr.startswith("Warning: Not identified")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit posson data.csv count", "Did you mean `poisson`"),
        ("fit poisson nowhere.csv count", "No such file or directory: 'nowhere.csv'"),
        ("fit poisson data.csv count --save data.csv", "would be written over"),
        ("fit poisson data.csv count --save no/folder", "a folder that exists"),
        ("fit poisson data.csv count --fixed rate", "takes NAME=VALUE"),
        ("fit poisson data.csv count --encoding ascii", "Pass --encoding"),
        ("predict data.csv data.csv", "not a saved jaxmle fit"),
    ],
)
def test_a_mistake_gets_a_message(table, arguments, cause):
    result = run(*arguments.split(), code=2)
    assert cause in result.stderr and not result.stdout


def test_files_as_people_save_them_give_the_clean_result(table):
    table.loc[3, "x"] = np.nan
    table["wait"] = ["'s-Hertogenbosch" if at == 9 else "Hawai'" if at == 99 else "Oslo" for at in table.index]
    clean, text = jaxmle.fit("poisson", table, FORMULA, missing="drop").table(), table.to_csv(index=False)
    header, body = text.split("\n", 1)
    texts = [
        table.to_csv(index=False, sep=";", na_rep="NA"),
        table.to_csv(index=False, sep="\t", na_rep="#N/A"),
        table.to_csv(na_rep="."),
        "\ufeff" + text.replace("\n", "\r\n"),
        "Our survey, 2026\n\n" + text,
        "Our survey" + "," * 8 + "\n" + "," * 8 + "\n" + text,
        header + "\n\n  \n" + body.replace("\n", "\n" + "," * 8 + "\n", 2),
        text.replace(",", " , "),
        text.replace("ö", "o\u0308").replace(",b,", ",b\u00a0,", 5),
    ]
    for at, each in enumerate(texts):
        Path(f"{at} [copy].csv").write_text(each, encoding="utf-8", newline="")
    table.to_parquet("data.parquet")
    table.to_excel("data.xlsx", index=False, startrow=2, startcol=1)
    table.to_csv("commas.csv", sep=";", decimal=",", encoding="cp1252")
    files = [[name] for name in ("data.parquet", "data.xlsx", *(f"{at} [copy].csv" for at in range(len(texts))))]
    for file, *options in [*files, ["commas.csv", "--decimal", ",", "--encoding", "cp1252"]]:
        found = printed("fit", "poisson", file, FORMULA, "--missing", "drop", *options)
        assert list(found.name) == list(clean.index), file
        assert_allclose(found.iloc[:, 1:], clean, err_msg=file)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,5", "2,25", "3"], "`x` looks numeric, but row 0 holds '1,5'. For decimal commas"),
        (["950", "1,200", "3,400"], "row 1 holds '1,200'"),
        (["950", "1.200", "3.400"], "the dot may mark thousands"),
        (["1.5", "twelve", "lost"], "row 1 holds 'twelve'"),
        (["CHF 5", "CHF 7", "CHF 9"], "row 0 holds 'CHF 5'"),
        (["5%", "7%", "9%"], "row 0 holds '5%'"),
        (["Paris", "paris", "Rome"], "`Paris` and `paris`, which differ only in case"),
        (["1", "?", "3"], "`x` is missing in row 1"),
    ],
)
def test_an_ambiguous_column_is_named_with_the_cause(table, cells, cause):
    pd.DataFrame({"y": [1, 2, 4], "x": cells, "unused": ["1", "a", "A"]}).to_csv("odd.csv", index=False)
    assert cause in run("fit", "poisson", "odd.csv", "y ~ x", code=2).stderr


def test_rows_are_never_lost_unnoticed(table):
    for text, cause in [
        ("y,x\n1,2\n3\n4,5\n2,2\n", "as many cells as the header"),
        ("k,y,x\na,1,2\nb,3,1\nTotal,4,3\n", "'Total'"),
        ("k,y,x\n" + "a,1,2\nb,3,1\n" * 3 + ",12,9\n", "the sum of `y`"),
    ]:
        Path("odd.csv").write_text(text)
        assert cause in run("fit", "poisson", "odd.csv", "y ~ x", code=2).stderr


def test_codes_that_are_one_number_are_not_merged(table):
    table.assign(code=np.resize(["1.1", "1.10", "2"], 240)).to_csv("data.csv", index=False)
    assert "several ways" in run("fit", "poisson", "data.csv", "count", "--by", "code", code=2).stderr
    assert len(printed("fit", "poisson", "data.csv", "count", "--by", "code", "--labels", "code")) == 3


def test_users_text_stays_text(table):
    labels = {"a": "=1+1", "b": "[bold]\x1b[31mred", "c": "@c"}
    table.assign(group=table.group.map(labels)).to_csv("data.csv", index=False)
    assert set(printed("fit", "poisson", "data.csv", "count", "--by", "group").group) == {
        "'=1+1",
        "[bold]\\x1b[31mred",
        "'@c",
    }
    for result in (
        run("fit", "poisson", "data.csv", "count ~ group"),
        run("fit", "poisson", "data.csv", "group", code=2),
    ):
        assert "\x1b" not in result.output
    assert "[bold]" in run("fit", "poisson", "data.csv", "count ~ `[bold]`", code=2).stderr
