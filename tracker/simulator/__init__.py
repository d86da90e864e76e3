"""Images with a known attitude: `scenery` textures a `world`, `renderer` projects it, and `effects` degrade it."""
