"""Fits as files of data, never of code. docs/saving.md describes the format."""
