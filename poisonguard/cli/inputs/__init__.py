"""From a file and options to rows, a task, a schema and a model."""
