# Data-parallel training on two nodes, on CPUs. torchrun needs no flags, since
# berth tells it the ranks and where they meet. From this folder, with torch
# installed:
#
#   berth run --local --fleet ../fleet.yaml -f train.yaml
name: torch-line
nodes: 2
time: 10m
command: torchrun train.py
