"""Rematerialization: computing a value again instead of holding it."""
