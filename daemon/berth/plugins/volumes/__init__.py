"""Plugins that place a pod where its volumes can follow."""
