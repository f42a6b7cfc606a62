"""The review page: what it shows, the answers that it keeps, and their exports."""
