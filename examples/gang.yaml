# Two nodes with 8 H100s each. Both start, or neither does.
name: hello-gang
nodes: 2
resources:
  gpu: H100:8
  min_vram: 80GB
  disk: 200GB
time: 10m
command: |
  echo "rank $NODE_RANK of $NNODES on $BERTH_NODE has GPUs $CUDA_VISIBLE_DEVICES and meets at $MASTER_ADDR:$MASTER_PORT"
