"""The log of jobs and models in MLflow."""
