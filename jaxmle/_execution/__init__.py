"""Adding blocks up and running the solver: on threads, on devices, and for many fits at once."""
