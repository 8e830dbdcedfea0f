"""Fits of Dask collections. Dask schedules, spills and retries; workers run the ordinary code on one partition."""
