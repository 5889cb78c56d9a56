"""MONAI inferers: shell iteration for CT, and sampling for X-rays."""
