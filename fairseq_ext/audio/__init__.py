"""Turns audio into feature files. It needs the `speech` extra."""
