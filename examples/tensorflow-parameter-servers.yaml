# Roles inherit from the job. The parameter server never exits; it is stopped when the chief has finished.
name: parameter servers
framework: tensorflow
image: tensorflow/tensorflow:2.20.0
command: echo "$TF_CONFIG"
resources: {cpu: 500m, memory: 1Gi}
roles:
  chief: {}
  worker: {replicas: 2}
  ps:
    command: echo "$TF_CONFIG"; exec sleep 86400
    resources: {memory: 2Gi}
