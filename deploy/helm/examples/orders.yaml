# A broker that bridges to the release of hub.yaml. From another namespace, copy the password into a Secret there.
#   helm install orders deploy/helm/ferrymq --namespace mq --values deploy/helm/examples/orders.yaml
bridges:
  - name: orders-to-hub
    uri: failover:(grpc://hub-ferrymq.mq.svc:61620)
    duplex: true
    include: ["queue://acme.>", "topic://acme.>"]
    user: orders-bridge
    passwordSecret: { name: hub-ferrymq, key: password-orders-bridge }
