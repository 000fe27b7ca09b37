# LIFEBOAT_API_KEY=<a key of your choice> docker compose -f docker/compose.yaml up
#
# Two replicas on PostgreSQL instead, on ports 8001 and 8002; also set POSTGRES_PASSWORD:
#
#   docker compose -f docker/compose.yaml --profile postgres up replica-1 replica-2
x-server: &server
  image: ${LIFEBOAT_SERVER_IMAGE:-lifeboat}
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped

x-settings: &settings
  LIFEBOAT_API_KEY: ${LIFEBOAT_API_KEY:?set it to the key that clients will send}
  LIFEBOAT_IMAGE:

x-replica: &replica
  <<: *server
  profiles: [postgres]
  depends_on:
    postgres:
      condition: service_healthy
  volumes:
    - /var/run/docker.sock:/var/run/docker.sock

x-replica-settings: &replica-settings
  <<: *settings
  LIFEBOAT_DATABASE_URL: postgres://lifeboat@postgres/lifeboat
  PGPASSWORD: ${POSTGRES_PASSWORD:-}

services:
  lifeboat:
    <<: *server
    environment: *settings
    ports:
      - 127.0.0.1:${LIFEBOAT_PORT:-8000}:8000
    volumes:
      # Sandboxes are this container's siblings, and outlive it. The socket gives the server control of the machine.
      - /var/run/docker.sock:/var/run/docker.sock
      - data:/data

  replica-1:
    <<: *replica
    environment:
      <<: *replica-settings
      LIFEBOAT_ADVERTISE_URL: http://replica-1:8000
    ports:
      - 127.0.0.1:8001:8000

  replica-2:
    <<: *replica
    environment:
      <<: *replica-settings
      LIFEBOAT_ADVERTISE_URL: http://replica-2:8000
    ports:
      - 127.0.0.1:8002:8000

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    profiles: [postgres]
    environment:
      POSTGRES_USER: lifeboat
      POSTGRES_PASSWORD:
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lifeboat]
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

volumes:
  data:
  postgres:
