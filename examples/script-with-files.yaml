# The script and its data travel with the job, so no image has to be built.
# regatta submit --follow examples/script-with-files.yaml
name: mean loss
image: busybox
command: [./mean.sh, data/losses.txt]
env:
  DIGITS: 3
resources: {cpu: 100m, memory: 64Mi}
timeout: 5m
labels: {example: files}
files:
  mean.sh:
    executable: true
    text: |
      #!/bin/sh
      awk -v format="mean loss: %.${DIGITS}f\n" '{ sum += $1 } END { printf format, sum / NR }' "$1"
  data/losses.txt: |
    0.91
    0.47
    0.30
