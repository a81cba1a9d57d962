# A cluster's whole tree of queues. A queue that is left out is removed.
#
#     moorage quota apply examples/quota.yaml
#     moorage quota show
queues:
  - name: root.shop
    max: {cpu: 6 vCPU, memory: 16 GB, tasks: 40}
    preemption: {delay: 60s}
  - name: root.shop.web
    guaranteed: {cpu: 2048}
  - name: root.shop.batch
    max: {cpu: 4096}
  - name: root.lab
    max: {memory: 4 GB}
    preemption: {delay: never}
