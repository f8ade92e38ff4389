apiVersion: v2
name: sinter
description: A cluster that compacts lakehouse tables
type: application
version: 0.1.0
appVersion: 0.1.0
# For the disruption budgets' unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
