# The best settings for learning from slides' diagnoses. The tiles and the encoder are those of the dataset.
task: diagnose
training: {epochs: 10, steps: 100, learning_rate: 0.02, weight_decay: 0.06, ridge: 1, kernel_gamma: 0.5}
search:
  training.weight_decay: {low: 0.01, high: 0.3}
  training.ridge: {low: 0.1, high: 10}
  training.kernel_gamma: {low: 0.2, high: 2}
