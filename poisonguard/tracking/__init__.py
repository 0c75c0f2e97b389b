"""Everything that touches MLflow. Importing this package does not load it."""
