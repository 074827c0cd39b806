"""The code that runs on the GPU for a reduction."""
