"""An output folder: whose results it holds, which are done or changed, and their table."""
