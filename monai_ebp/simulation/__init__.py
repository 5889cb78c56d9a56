"""What training makes up: other patients and scanners, structures without a name, rough masks and a user's clicks."""
