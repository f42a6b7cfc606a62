# A classifier's best settings. The rest are those of recipes/schema.py: a kernel head on a frozen encoder, in 10 folds.
task: classify
training: {augmentation: scanner}
