"""The built-in plugins. They use the same protocol as anyone else's."""
