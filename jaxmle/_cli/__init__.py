"""The `jaxmle` command."""
