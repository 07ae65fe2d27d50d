"""Scheduling without I/O: the ledger, the queue, the plugin protocol and the cycle."""
