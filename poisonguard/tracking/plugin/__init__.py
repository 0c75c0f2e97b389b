"""What poisonguard does inside the MLflow server."""
