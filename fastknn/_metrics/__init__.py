"""The metrics: their one table, their parameters and their domains."""
