"""Invented people, and prompts about them in many languages."""
