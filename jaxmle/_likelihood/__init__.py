"""The layout of the parameters, and the derivatives of a block of rows."""
