#!/bin/sh
# On each node, with NODE from 0 and LEADER the address of node 0:
#   NODES=2 NODE=0 LEADER=node0 launch/many-nodes.sh run MODEL FACTS --out DIR
# Every node needs the model and the run directory, at the same path.
exec torchrun \
  --nnodes "${NODES:?the number of nodes}" \
  --node-rank "${NODE:?the number of this node, from 0}" \
  --master-addr "${LEADER:?the address of node 0}" \
  --master-port "${PORT:-29500}" \
  --nproc-per-node "${PROCESSES:-gpu}" \
  -m unsay "$@"
