# Three nodes with TLS on one machine. Build the image with deploy/image/build, and then, in this folder:
#
#   ferrymq init --nodes a=ferrymq-a,b=ferrymq-b,c=ferrymq-c --out cluster
#   chmod -R a+rX cluster/a cluster/b cluster/c
#   docker compose up --detach --wait
#
# The chmod lets the image's user read the mounted folders; cluster/ itself stays closed to this machine's other users.

x-node: &node
  image: ${FERRYMQ_IMAGE:-ferrymq}
  # It is a local build: whatever has that name in a public registry is not it.
  pull_policy: never
  restart: unless-stopped
  # On SIGTERM a node hands mastership over, and gives up after 20 s.
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536
  environment:
    FERRYMQ_URL: https://localhost:8161
    FERRYMQ_TLS_CA: /etc/ferrymq/ca.pem
  healthcheck:
    test: [CMD, /ferrymq, ready, --voter]
    interval: 5s
    timeout: 10s
    retries: 3
    start_period: 60s

# Each publishes OpenWire, AMQP and HTTP to this machine alone.
services:
  ferrymq-a:
    <<: *node
    ports: ["127.0.0.1:61616:61616", "127.0.0.1:5672:5672", "127.0.0.1:8161:8161"]
    volumes:
      - { type: bind, source: ./cluster/a, target: /etc/ferrymq, read_only: true }
      - { type: volume, source: data-a, target: /var/lib/ferrymq }
  ferrymq-b:
    <<: *node
    ports: ["127.0.0.1:61617:61616", "127.0.0.1:5673:5672", "127.0.0.1:8162:8161"]
    volumes:
      - { type: bind, source: ./cluster/b, target: /etc/ferrymq, read_only: true }
      - { type: volume, source: data-b, target: /var/lib/ferrymq }
  ferrymq-c:
    <<: *node
    ports: ["127.0.0.1:61618:61616", "127.0.0.1:5674:5672", "127.0.0.1:8163:8161"]
    volumes:
      - { type: bind, source: ./cluster/c, target: /etc/ferrymq, read_only: true }
      - { type: volume, source: data-c, target: /var/lib/ferrymq }

volumes:
  data-a:
  data-b:
  data-c:
