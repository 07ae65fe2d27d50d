"""Vendor adapters: what each vendor's device plugin needs of the scheduler."""
