"""The trainer, the evaluator and the objectives that they run."""
