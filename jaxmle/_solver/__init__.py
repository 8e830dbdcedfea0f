"""The Newton step, and the verdict on where it ends. Both are handed sums, and never see a row."""
