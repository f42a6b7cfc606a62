"""What differs between kinds of study: a folder for each, behind the protocol in task.py."""
