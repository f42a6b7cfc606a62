"""Ray, MLflow, progress, and isolated, resumable work per slide."""
