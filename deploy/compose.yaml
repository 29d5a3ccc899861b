# NATS, the services and a trace viewer, for a hub that you have:
#
#   HUB_KUBECONFIG=$PWD/hub.kubeconfig HUB_UID=$(id -u) docker compose -f deploy/compose.yaml up --build
#
# The kubeconfig must hold its certificates and token itself, and name an address that a container can reach.
# For the api too, add `--profile api`, and set API_HOST to an address at which the hub reaches this machine.
# Traces are at http://127.0.0.1:16686. NATS asks for no credentials, and is published on loopback only.
name: fleetwake

x-fleetwake: &fleetwake
  image: fleetwake:0.2.0
  pull_policy: never
  # The kubeconfig is readable by its owner alone.
  user: ${HUB_UID:?set HUB_UID to the user id that owns the kubeconfig}
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  secrets: [kubeconfig]
  environment:
    KUBECONFIG: /run/secrets/kubeconfig
    NATS_URL: nats://nats:4222
    FLEETWAKE_HTTP_ADDR: 0.0.0.0:8080
    FLEETWAKE_CONCURRENCY: ${FLEETWAKE_CONCURRENCY:-16}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf

x-service: &service
  <<: *fleetwake
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

services:
  nats:
    image: nats:2.15-alpine
    command: [nats-server, --jetstream, --store_dir=/data]
    restart: unless-stopped
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    environment: {JAEGER_LISTEN_HOST: 0.0.0.0}
    ports: ["127.0.0.1:16686:16686"]

  init:
    <<: *fleetwake
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [init, --wait=60s]
    depends_on: [nats]

  watcher: {<<: *service, command: [run, watcher]}
  detector: {<<: *service, command: [run, detector]}
  scheduler: {<<: *service, command: [run, scheduler]}
  renderer: {<<: *service, command: [run, renderer]}
  executor: {<<: *service, command: [run, executor]}
  aggregator: {<<: *service, command: [run, aggregator]}

  init-api:
    <<: *service
    profiles: [api]
    restart: "no"
    command: [init, "--api-address=${API_HOST:-}:8443"]

  # Only the hub's front proxy gets through its TLS handshake.
  api:
    <<: *service
    profiles: [api]
    command: [run, api, "--api-listen=0.0.0.0:8443"]
    ports: ["8443:8443"]
    depends_on:
      init-api: {condition: service_completed_successfully}

secrets:
  kubeconfig:
    file: ${HUB_KUBECONFIG:?set HUB_KUBECONFIG to the absolute path of the hub's kubeconfig}

volumes:
  nats:
