"""Maximum likelihood for any model."""


class FitWarning(UserWarning):
    """A fit did not end at a checked maximum."""
