apiVersion: v2
name: regatta
description: A job server for machine-learning and batch work on Kubernetes, or its executor for a remote cluster
type: application
version: 0.1.0
appVersion: 0.1.0
