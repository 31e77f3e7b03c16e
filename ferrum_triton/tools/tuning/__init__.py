"""Searches for the fastest config of each workload, and saves what it finds in a table."""
