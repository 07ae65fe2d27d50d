"""Allocators: the strategies that pick devices on one node."""
