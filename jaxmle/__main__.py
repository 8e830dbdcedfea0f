"""`python -m jaxmle`."""

from ._cli.commands import app

app(prog_name="jaxmle")
