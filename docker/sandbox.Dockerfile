# The default sandbox image, with a few more tools. Nothing of Lifeboat's needs to be in it.
#
#   docker build -t lifeboat-sandbox - < docker/sandbox.Dockerfile
#   lifeboat serve --image lifeboat-sandbox
#
# With `--build-arg BROWSER=1` it has Chromium, for the `browser` action.
ARG BASE_IMAGE=python:3.13-bookworm
FROM ${BASE_IMAGE}

# Debian packages. With none, the build needs no network.
ARG PACKAGES="jq less ripgrep"
ARG BROWSER=
RUN if [ -n "$PACKAGES$BROWSER" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES ${BROWSER:+chromium fonts-liberation} \
        && apt-get clean && rm -rf /var/lib/apt/lists/*; \
    fi
ENV LANG=C.UTF-8
WORKDIR /workspace
