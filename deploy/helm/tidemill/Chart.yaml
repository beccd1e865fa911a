apiVersion: v2
name: tidemill
description: Runs one Tidemill pipeline, as a single job or as a cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
