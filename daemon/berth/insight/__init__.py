"""Answers for people, from the same engine that the daemon runs."""
