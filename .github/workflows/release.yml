# Publishes the server and the language images for amd64 and arm64, as `<commit>-<variant>`, and builds the
# wheels and the plain programs.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  packages: write

env:
  # The registry that takes the images, such as `registry.example.com`. A repository variable.
  REGISTRY: ${{ vars.REGISTRY }}
  VARIANTS: python java golang

jobs:
  # On the oldest runners, since a program needs a C library as new as its builder's.
  linux:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-22.04 }
          - { arch: arm64, runner: ubuntu-22.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - name: Build and try
        run: |
          tests/wheels dist
          python3 -m venv trial && trial/bin/pip install dist/*.whl && trial/bin/lifeboat demo
          tar -czf dist/lifeboat-linux-${{ matrix.arch }}.tar.gz LICENSE -C target/release lifeboat
          target/release/lifeboat guest guest
      - uses: actions/upload-artifact@v4
        with: { name: "lifeboat-linux-${{ matrix.arch }}", path: dist }
      - uses: actions/upload-artifact@v4
        with: { name: "guest-${{ matrix.arch }}", path: guest }

  # Its sandboxes are Linux containers, so it holds the guest that Linux built.
  macos:
    needs: linux
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: macos-15-intel }
          - { arch: arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      LIFEBOAT_GUEST_BINARY: ${{ github.workspace }}/guest
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: "guest-${{ matrix.arch }}" }
      - run: rustup default 1.95
      - name: Build and try
        run: |
          tests/wheels dist
          python3 -m venv trial && trial/bin/pip install dist/*.whl && trial/bin/lifeboat --version
          tar -czf dist/lifeboat-macos-${{ matrix.arch }}.tar.gz LICENSE -C target/release lifeboat
      - uses: actions/upload-artifact@v4
        with: { name: "lifeboat-macos-${{ matrix.arch }}", path: dist }

  # On each architecture's own machines: compiling under emulation takes hours.
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - name: Build, try and push
        run: |
          name="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_SHA::7}"
          docker build -f docker/Dockerfile -t "$name-server-$ARCH" .
          docker push "$name-server-$ARCH"
          for variant in $VARIANTS; do
            docker build -f docker/variant.Dockerfile --build-arg "SERVER_IMAGE=$name-server-$ARCH" \
              --target "$variant" -t "$name-$variant-$ARCH" .
            docker run --rm --entrypoint lifeboat "$name-$variant-$ARCH" demo
            docker push "$name-$variant-$ARCH"
          done

  join:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - name: Join the architectures under one tag
        run: |
          name="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_SHA::7}"
          for variant in server $VARIANTS; do
            docker buildx imagetools create -t "$name-$variant" "$name-$variant-amd64" "$name-$variant-arm64"
          done
