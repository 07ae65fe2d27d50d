"""How setting up a sandbox can fail."""

NEEDS_EXTRA = "install Berth with its `sandbox` extra (in a checkout: pip install '.[sandbox]')"


class SandboxError(Exception):
    """A failure whose message is written for the user."""
