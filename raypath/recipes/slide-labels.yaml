description: A diagnosis for each slide, learned from the slides' labels alone
task: diagnose
