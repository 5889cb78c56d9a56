"""The networks of both bundles, their baselines, and checkpoints."""
