"""The checks of single events and whole exams."""
