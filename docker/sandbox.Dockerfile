# The default sandbox image, with a few more tools. Nothing of Lifeboat's needs to be in it.
#
#   docker build -t lifeboat-sandbox - < docker/sandbox.Dockerfile
#   lifeboat serve --image lifeboat-sandbox
ARG BASE_IMAGE=python:3.13-bookworm
FROM ${BASE_IMAGE}

# Debian packages. With none, the build needs no network.
ARG PACKAGES="jq less ripgrep"
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
ENV LANG=C.UTF-8
WORKDIR /workspace
