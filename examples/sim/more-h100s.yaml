# Sixteen more H100s, for berth sim --add-fleet.
nodes:
  - name: new-h100
    count: 2
    gpus: [{name: NVIDIA H100 80GB HBM3, count: 8, vram: 81559MiB, linked: 8}]
    cpu: 208
    memory: 1872GB
    disk: 6TB
    cuda: "12.8"
