extends: cribriform
description: The same as in Ambrosini et al. 2020, with 16 networks for each of 8 folds
tissue: {method: optical_density, min_fraction: 0.005}
folds: 8
seeds: 4
network: {encoder: se_resnet, pretrained: false}
training:
  augmentation: ambrosini
  epochs: 60
  steps: 1000
  max_steps: null
  batch_size: 7
  optimiser: sgd
  learning_rate: 0.01
  momentum: 0.99
  weight_decay: 0
  schedule: inverse_time
  warmup_steps: 0
  patience: null
  crop: null
  loss: dice
  alphas: [0.2, 0.3, 0.4, 1]
  hard_share: 0
  mixed_share: 0
  validation_tiles: null
regions: {window: null}
