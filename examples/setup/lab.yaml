# Two teams that lend each other GPUs. Apply it with `regatta apply -f examples/setup/lab.yaml`.
pools:
- name: reserved
  nodeSelector: {capacity: reserved}
- name: spot
  nodeSelector: {capacity: spot}
  tolerations: [{key: spot, operator: Exists}]
  autoscaling: true
flavours:
- name: gpu-1
  resources: {cpu: 8, memory: 64Gi, gpu: 1}
queues:
- name: vision
  cohort: lab
  weight: 2
  pools:
  - {pool: reserved, quota: {gpu: 16}, lendingLimit: {gpu: 12}}
  - {pool: spot, quota: {gpu: 32}}
  userQuota: {gpu: 8}
  maxPriority: high
- name: speech
  cohort: lab
  pools:
  - {pool: reserved, quota: {gpu: 8}, borrowingLimit: {gpu: 8}}
volumes:
- {name: datasets, claim: datasets, readOnly: true}
users:
- {name: nightly, kind: bot, groups: [vision]}
grants:
- {queue: vision, group: vision, role: submit}
- {queue: speech, group: speech, role: submit}
