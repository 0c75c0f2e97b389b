"""Writing audits and models to a run."""
