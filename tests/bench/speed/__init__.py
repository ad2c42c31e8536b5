"""Shoal's speed through its whole server, beside PyTorch and JAX. Each section prints Markdown tables."""
