# A Kubernetes manifest is submitted as it is. This one needs the Kubeflow Training Operator.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  generateName: ranks-
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
          - name: pytorch
            image: busybox
            command: [sh, -c, 'echo "$GREETING from rank $RANK"; sleep 10']
            envFrom: [{configMapRef: {name: greeting}}]
            resources: {requests: {cpu: 10m, memory: 64Mi}}
    Worker:
      replicas: 1
      template: *pod
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
data:
  GREETING: hello
