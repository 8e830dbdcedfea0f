"""`python -m jaxmle`."""

from ._cli.commands import main

main()
