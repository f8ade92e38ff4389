# Builds the wheels, the archives and the image for a tag, and attaches them to its release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, machine: x86_64, platform: amd64}
          - {runner: ubuntu-24.04-arm, machine: aarch64, platform: arm64}
    runs-on: ${{ matrix.runner }}
    # A binary needs a glibc at least as new as the one that it was built with, so this one is old.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Check that the tag is the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build
        run: |
          git config --global --add safe.directory "$PWD"
          scripts/release
      - name: Try the wheel
        run: |
          python3.11 -m venv /tmp/try
          /tmp/try/bin/pip install dist/*.whl
          /tmp/try/bin/python -c 'import sinter_lake; assert sinter_lake.demo().outcome == "committed"'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: built
      - uses: docker/setup-buildx-action@v3
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for platform in amd64 arm64; do
            mkdir "$platform"
            tar -xzf built/"$platform"/*.tar.gz -C "$platform" --strip-components=1
            docker buildx build --file deploy/Dockerfile --target prebuilt \
              --platform "linux/$platform" --tag "$image-$platform" --push "$platform"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." built/*/*
