# A segmenter's best settings, for any organ.
task: segment
folds: 5
network: {encoder: convnext_pico.d1_in1k, frozen: false, frozen_stages: 1, output_stride: 2}
training:
  augmentation: scanner
  epochs: 6
  max_steps: 1000
  batch_size: 8
  learning_rate: 0.002
  encoder_rate: 0.1
  warmup_steps: 10
  patience: 3
  crop: 512
  hard_share: 0.25
  mixed_share: 0.5
  validation_tiles: 256
regions: {window: 2048}
