# A classifier's best settings are the defaults of recipes/schema.py: a kernel head on a frozen encoder, in 10 folds.
task: classify
