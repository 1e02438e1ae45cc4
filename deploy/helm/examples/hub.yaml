# A broker that others bridge to. The chart draws a password for the user as whom they log in.
#   helm install hub deploy/helm/ferrymq --namespace mq --values deploy/helm/examples/hub.yaml
auth:
  users:
    orders-bridge: { bridge: true }
