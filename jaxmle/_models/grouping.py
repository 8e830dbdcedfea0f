"""Models whose rows depend on each other within groups."""

from typing import Any

from .._model import GROUP_ARGUMENTS, Grouping, Model
from .composing import combined, require_unused


def grouped(model: Any, by: Any, order: Any = None) -> Model:
    """A model whose function gets all the rows of one group at once, and returns their joint log-density.

    Data arguments, and parameters that have predictors or an offset, gain a first axis of rows. The function may
    also ask for these by name:

    - `mask`, true for real rows. Groups are then padded to a few lengths with copies of their last row. Without it,
      each different length is compiled.
    - `freq_weights`, each row's frequency, and 0 in the padding. Without it, a weight applies to its whole group.
    - `by_row`, the set of the arguments that have an axis of rows.

    Args:
        model: A `Model`, or a plain function whose parameters `params` will name. Its `mean` and `sampler` get a
            group too, and return a value for each row.
        by: A column, a list of columns, or a label for each row. None makes all the rows one group.
        order: A column by which to sort each group's rows. By default they keep the order of the data.
    """

    def group(model: Model) -> Model:
        require_unused(model, *GROUP_ARGUMENTS)
        return model.replace(name=f"grouped({model.name})", grouping=Grouping(by, order))

    return combined(group, model)
