"""The commands that work straight from files, and store nothing."""
