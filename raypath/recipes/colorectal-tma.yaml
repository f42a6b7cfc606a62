description: Tumour, normal or other tissue in colorectal TMA cores, with our best settings
task: classify
mpp: 1.94
size: 224
stride: 157
classes: [tumor, normal, other]
target: tumor
background: other
mask_values: {}
