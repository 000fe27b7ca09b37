# LIFEBOAT_API_KEY=<a key of your choice> docker compose -f docker/compose.yaml up
services:
  lifeboat:
    image: ${LIFEBOAT_SERVER_IMAGE:-lifeboat}
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      LIFEBOAT_API_KEY: ${LIFEBOAT_API_KEY:?set it to the key that clients will send}
      LIFEBOAT_IMAGE:
    ports:
      - 127.0.0.1:${LIFEBOAT_PORT:-8000}:8000
    volumes:
      # Sandboxes are this container's siblings, and outlive it. The socket gives the server control of the machine.
      - /var/run/docker.sock:/var/run/docker.sock
      - data:/data
    restart: unless-stopped

volumes:
  data:
