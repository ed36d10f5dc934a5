"""Hook points on any Hugging Face text model, where TransformerLens has no class for it."""
