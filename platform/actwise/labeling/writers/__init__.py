"""Writes each kind of input again, whole and in order, with labels added."""
