description: Tumour, normal or other tissue in colorectal TMA cores
task: classify
mpp: 1.94
size: 224
stride: 157
classes: [tumor, normal, other]
mask_values: {}
target: tumor
folds: 5
seeds: 1
network:
  encoder: tf_efficientnet_b0.ns_jft_in1k
  stages: [0, 1, 2, 3]
  frozen: true
