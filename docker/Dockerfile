# The server. From the top of the repository:
#
#   docker build -f docker/Dockerfile -t lifeboat .
#
# With `--target prebuilt` nothing is compiled: the context is a folder that holds `lifeboat` and `LICENSE`.
ARG RUST_IMAGE=rust:1.95-bookworm
# Needs glibc, libgcc and CA certificates.
ARG BASE_IMAGE=gcr.io/distroless/cc-debian12

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/lifeboat:$PATH LIFEBOAT_HOST=0.0.0.0 LIFEBOAT_PORT=8000 LIFEBOAT_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["lifeboat", "health"]
ENTRYPOINT ["lifeboat", "serve"]

FROM base AS prebuilt
# A pattern, which may match nothing: the classic builder also runs this stage on its way to the last.
COPY LICENSE lifeboa[t] /opt/lifeboat/

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM base
COPY --from=build /src/LICENSE /src/target/release/lifeboat /opt/lifeboat/
