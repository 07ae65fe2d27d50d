"""The daemon: it feeds the engine from watches, and carries its decisions to the API server."""
