"""Maximum likelihood for any model: write one row's log-density, get estimates, errors and a verdict."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # JAX takes a second to import, so that waits for the first use. `jaxmle --help` never needs it.
    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'jaxmle' has no attribute {name!r}")
        if name in ("special", "sklearn"):
            return importlib.import_module(f".{name}", __name__)
        api = importlib.import_module("._api", __name__)
        globals().update({each: getattr(api, each) for each in [*api.__all__, "__all__"]})
        if name not in globals():
            raise AttributeError(f"module 'jaxmle' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
