"""What `docs/generate.py` runs to write the reference pages and draw the pictures."""
