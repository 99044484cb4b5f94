"""One run: ingest, score, report, deliver and refit; and the service's health."""
