apiVersion: v2
name: regatta
description: A job server for machine-learning and batch work on Kubernetes, or its executor for a remote cluster
type: application
version: 0.2.0
appVersion: 0.2.0
# The `-0` admits versions with a vendor's suffix, such as v1.29.4-eks-1.
kubeVersion: ">=1.29.0-0"
