"""What users get back, and its wording."""
