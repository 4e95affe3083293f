"""Shared types, text handling and statistics."""
