"""Bars, and the time that they are laid out on."""
