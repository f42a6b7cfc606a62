extends: colorectal-tma
description: The same as in Nguyen et al. 2021, with VGG16, CapsNet and five flows
background: null
folds: 1
gamma_correction: true
network: {encoder: vgg16.tv_in1k, frozen: false, pooling: native, dropout: 0.5}
training:
  augmentation: nguyen
  balance: false
  calibrate: false
  epochs: 40
  optimiser: sgd
  learning_rate: 0.001
  weight_decay: 0
networks:
  vgg: {}
  capsnet:
    network: {encoder: capsnet}
    training: {optimiser: adamw, learning_rate: 0.0001}
  vgg_snapshots:
    training: {snapshots: 5, learning_rate: 0.002}
  capsnet_snapshots:
    network: {encoder: capsnet}
    training: {snapshots: 5, optimiser: adamw, learning_rate: 0.0002}
flows:
  IV: [vgg]
  IC: [capsnet]
  SEV: [vgg_snapshots]
  SEC: [capsnet_snapshots]
  SVEVC: [vgg, capsnet]
flow: SVEVC
rts: 10
decision: {rule: votes}
review: {min_confidence: 0}
