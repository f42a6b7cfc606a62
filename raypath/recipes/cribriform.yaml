description: Cribriform growth in prostate biopsies, with our best settings
task: segment
mpp: 0.92
size: 1024
stride: 512
classes: [other, g3, g4_fused, g4_ill_defined, g4_complex_fused, g4_glomeruloid, g4_cribriform]
target: g4_cribriform
mask_values: {}
folds: 5
network: {encoder: resnet18.a1_in1k, frozen: false}
training:
  epochs: 20
  max_steps: 250
  batch_size: 8
  learning_rate: 0.002
  warmup_steps: 10
  patience: 10
  crop: 512
  hard_share: 0.25
  validation_tiles: 256
regions: {window: 1024}
