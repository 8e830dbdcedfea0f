"""Tables, matrices and formulas in; checked arrays out."""
