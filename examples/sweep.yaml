# A step that prepares, three runs of which two go at a time, and a report once all three have ended.
name: prepare
jobSet: sweep
image: busybox
command: echo preparing
---
name: train
jobSet: sweep
image: busybox
command: echo "run $REGATTA_ARRAY_INDEX with a rate of $LR"
dependsOn: [prepare]
array:
  parameters: [{LR: 1e-2}, {LR: 1e-3}, {LR: 1e-4}]
  parallelism: 2
---
name: report
jobSet: sweep
image: busybox
command: echo reporting
dependsOn: [{job: train, when: ended}]
