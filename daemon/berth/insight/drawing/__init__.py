"""The answers as a terminal shows them."""
