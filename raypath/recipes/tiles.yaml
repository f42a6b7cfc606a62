description: Plain tiling at 0.5 µm/px, 256 px, without overlap
task: tile
mpp: 0.5
size: 256
stride: 256
