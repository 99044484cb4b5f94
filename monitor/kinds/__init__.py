"""The only glue that knows the kind of record."""
