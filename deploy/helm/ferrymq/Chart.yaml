apiVersion: v2
name: ferrymq
description: A highly available message broker for ActiveMQ Classic clients
type: application
version: 0.2.0
appVersion: 0.2.0
# For the preStop sleep, which needs no shell in the image.
kubeVersion: ">=1.30.0-0"
