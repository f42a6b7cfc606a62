description: Cribriform growth in prostate biopsies, with our best settings
task: segment
mpp: 0.92
size: 1024
stride: 512
classes: [other, g3, g4_fused, g4_ill_defined, g4_complex_fused, g4_glomeruloid, g4_cribriform]
target: g4_cribriform
mask_values: {}
