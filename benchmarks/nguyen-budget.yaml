extends: nguyen2021
description: The five flows on a budget that fits two cores
network: {input_size: 64}
training: {epochs: 1, steps: 12}
networks:
  vgg: {training: {epochs: 3}}
  capsnet: {training: {epochs: 8, steps: 40}}
  capsnet_snapshots: {training: {epochs: 2, steps: 40}}
rts: 3
