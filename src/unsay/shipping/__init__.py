"""A measured model in the forms that servers load: a PEFT adapter, or a GGUF file."""
