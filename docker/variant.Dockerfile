# A sandbox with a language's tools, which also holds the server. As a runtime's `image` it is only a sandbox. Run by
# itself it serves with `--engine local`, so it needs no Docker socket, and the container is the isolation:
#
#   docker build -f docker/variant.Dockerfile --target python -t lifeboat-python .
#   docker run -p 8000:8000 -e LIFEBOAT_API_KEY lifeboat-python
#
# The targets are `python`, `java` and `golang`. `SERVER_IMAGE` is what docker/Dockerfile built.
ARG SERVER_IMAGE=lifeboat
ARG BASE_IMAGE=python:3.12-bookworm
ARG NODE_IMAGE=node:22-bookworm
ARG JAVA_IMAGE=eclipse-temurin:17-jdk-jammy
ARG GO_IMAGE=golang:1-bookworm

FROM ${SERVER_IMAGE} AS server

FROM ${BASE_IMAGE} AS serving
COPY --from=server /opt/lifeboat /opt/lifeboat
ENV PATH=/opt/lifeboat:$PATH LANG=C.UTF-8 \
    LIFEBOAT_ENGINE=local LIFEBOAT_HOST=0.0.0.0 LIFEBOAT_PORT=8000 LIFEBOAT_DATA_DIR=/var/lib/lifeboat
WORKDIR /workspace
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["lifeboat", "health"]
ENTRYPOINT ["lifeboat", "serve"]

FROM ${NODE_IMAGE} AS node

FROM serving AS python
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx

FROM ${JAVA_IMAGE} AS jdk

FROM python AS java
COPY --from=jdk /opt/java/openjdk /opt/java/openjdk
ENV JAVA_HOME=/opt/java/openjdk PATH=/opt/java/openjdk/bin:$PATH

FROM ${GO_IMAGE} AS go

FROM python AS golang
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:/root/go/bin:$PATH
