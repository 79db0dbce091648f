# A mixed gang. The reducer starts before the workers and is stopped after them.
name: hello-pools
time: 10m
pools:
  - name: trainers
    nodes: 2
    resources: {gpu: [H100:4, A100:4]}
    command: echo "rank $NODE_RANK reduces through $BERTH_REDUCER_ADDRS:$BERTH_REDUCER_PORTS"
  - role: evaluator
    resources: {gpu: 0.5, min_vram: 10GB}
    command: echo "evaluating on $BERTH_GPU_IDS"
  - role: reducer
    resources: {cpu: 8}
    command: sleep 600
