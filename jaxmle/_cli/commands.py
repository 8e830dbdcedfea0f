"""The commands and their options. Nothing slow is imported until one runs."""

import atexit
import gc
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .process import running

app = typer.Typer(
    help="Maximum likelihood for any model. Exits with 0 on success, 2 on bad input, and 3 if a fit did not converge.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


File = Annotated[str, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet or Excel; - for CSV on standard input.")]
Format = Annotated[Literal["text", "csv", "json"], _option("Output", "Text by default.")]
Level = Annotated[float, _option("Output", "Of the intervals; 0.95 by default.")]
Separator = Annotated[str | None, _option("File", "Between fields, if it is not worked out.", "TEXT", "--sep")]
Skip = Annotated[int | None, _option("File", "Lines above the header, if they are not worked out.")]
Decimal = Annotated[Literal[".", ","] | None, _option("File", "The decimal mark.")]
Thousands = Annotated[str | None, _option("File", "The mark between thousands.", "MARK")]
Encoding = Annotated[str, _option("File", "UTF-8 by default. Old Windows files are cp1252.", "NAME")]
Sheet = Annotated[str | None, _option("File", "Of a workbook that has several.", "NAME")]
Labels = Annotated[list[str] | None, _option("File", "Take this column's cells as labels, just as they are.", "COLUMN")]


@app.command()
def fit(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A name from `jaxmle models`, or file.py:name.")],
    file: File,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help="Such as 'vote ~ age + party', or just a column.")],
    also: Annotated[
        list[str] | None, _option("Model", "A further formula, such as 'sigma ~ age'.", "FORMULA", "--formula")
    ] = None,
    by: Annotated[list[str] | None, _option("Model", "One fit for each group.", "COLUMN")] = None,
    random_intercept: Annotated[str | None, _option("Model", "A normal effect for each group.", "COLUMN")] = None,
    freq_weights: Annotated[str | None, _option("Model", "A row of weight w counts as w rows.", "COLUMN")] = None,
    sampling_weights: Annotated[str | None, _option("Model", "Survey weights.", "COLUMN")] = None,
    offset: Annotated[str | None, _option("Model", "Added on the link scale.", "COLUMN")] = None,
    event: Annotated[str | None, _option("Model", "1 where observed, 0 where right-censored.", "COLUMN")] = None,
    lower: Annotated[str | None, _option("Model", "Censor at or below this number or column.", "LIMIT")] = None,
    upper: Annotated[str | None, _option("Model", "Censor at or above this number or column.", "LIMIT")] = None,
    column: Annotated[
        list[str] | None, _option("Model", "The column for an argument, as in trials=n.", "NAME=COLUMN")
    ] = None,
    param: Annotated[
        list[str] | None, _option("Model", "A start, as in mu=3 or 'sigma=positive(1)'.", "NAME=START")
    ] = None,
    fixed: Annotated[list[str] | None, _option("Model", "Hold a parameter still.", "NAME=VALUE")] = None,
    firth: Annotated[
        bool, _option("Model", "Firth's penalty, for finite estimates under separation.", None, "--firth")
    ] = False,
    missing: Annotated[Literal["raise", "drop"], _option("Model", "Missing values are an error by default.")] = "raise",
    cov: Annotated[str | None, _option("Output", "observed, sandwich (robust), expected, opg or hac.", "KIND")] = None,
    cluster: Annotated[list[str] | None, _option("Output", "Clustered errors.", "COLUMN")] = None,
    profile: Annotated[bool, _option("Output", "Add profile-likelihood intervals.", None, "--profile")] = False,
    level: Level = 0.95,
    format: Format = "text",
    save: Annotated[Path | None, _option("Output", "For `jaxmle predict` and jaxmle.load.", "FIT")] = None,
    plot: Annotated[Path | None, _option("Output", "Draw a check of the model, as .png, .svg or .pdf.", "FILE")] = None,
    separator: Separator = None,
    skip: Skip = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
    labels: Labels = None,
) -> None:
    """Fit a model to a file, and print the estimates."""
    options = dict(locals())
    with running():
        from .jobs import run_fit

        raise typer.Exit(run_fit(options))


@app.command()
def predict(
    saved: Annotated[Path, typer.Argument(metavar="FIT", help="What `jaxmle fit --save` wrote.")],
    file: File,
    kind: Annotated[str, _option("Model", "mean (the default), label, quantile, or a parameter.", "KIND")] = "mean",
    q: Annotated[list[float] | None, _option("Model", "The probability below a quantile.", "P", "--q")] = None,
    offset: Annotated[str | None, _option("Model", "If it has another name than in the fit.", "COLUMN")] = None,
    model: Annotated[str | None, _option("Model", "A model of your own, again.", "FILE.py:NAME")] = None,
    interval: Annotated[Literal["confidence", "prediction"] | None, _option("Output", "Add an interval.")] = None,
    level: Level = 0.95,
    format: Annotated[Literal["text", "csv", "json"], _option("Output", "CSV by default.")] = "csv",
    separator: Separator = None,
    skip: Skip = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
    labels: Labels = None,
) -> None:
    """Predict for each row of a file, from a saved fit."""
    options = dict(locals())
    with running():
        from .jobs import run_predict

        run_predict(options)


@app.command()
def models() -> None:
    """List the registered models."""
    with running():
        from .jobs import list_models

        list_models()


def main() -> None:
    # Imports make many objects that last. Scanning them for cycles, and again at exit, takes a third of a small fit.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    app(prog_name="jaxmle")
