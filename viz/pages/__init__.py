"""Web pages that step through a pass, or through a training run."""
