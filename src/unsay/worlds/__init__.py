"""The built-in world: invented people, and wordings about them in many languages."""
