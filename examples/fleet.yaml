# Simulated nodes for trying berth. Their tasks are real processes on this
# machine, and their GPUs are made up.
nodes:
  - name: h100                  # h100-1 to h100-4
    count: 4
    gpus: [{name: NVIDIA H100 80GB HBM3, count: 8, vram: 81559MiB}]
    cpu: 208
    memory: 1872GB
    disk: 6TB
    cuda: "12.8"
    network: 400Gbps
    labels: {rack: r1}
  - name: a100
    count: 2
    gpus: [{name: NVIDIA A100-SXM4-40GB, count: 4, vram: 40960MiB}]
    cpu: 48
    memory: 340GB
    disk: 1500GB
    cuda: "12.4"
    labels: {rack: r2}
  - name: l4
    gpus: [{name: NVIDIA L4, count: 2, vram: 23034MiB}]
    cpu: 24
    memory: 96GB
    disk: 500GB
    cuda: "12.8"
    labels: {rack: r2}
  - name: cpu
    count: 2
    cpu: 32
    memory: 128GB
    disk: 1TB
    labels: {rack: r2}
