description: Cribriform growth in prostate biopsies, with our best settings
task: segment
mpp: 0.92
size: 1024
stride: 512
classes: [other, g3, g4_fused, g4_ill_defined, g4_complex_fused, g4_glomeruloid, g4_cribriform]
target: g4_cribriform
mask_values: {}
folds: 5
network: {encoder: convnext_pico.d1_in1k, frozen: false, frozen_stages: 1, output_stride: 2}
training:
  augmentation: strong
  epochs: 12
  max_steps: 500
  batch_size: 8
  learning_rate: 0.002
  encoder_rate: 0.1
  warmup_steps: 10
  patience: 5
  crop: 512
  hard_share: 0.25
  mixed_share: 0.5
  validation_tiles: 256
regions: {window: 2048}
