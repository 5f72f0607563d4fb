# Publishes a release when a tag such as v1.2.3 is pushed. See "Publishing a release" in
# docs/internals/development.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that every part has the tag's version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -xF "version = \"$version\"" Cargo.toml
          grep -xF "version = \"$version\"" sdk/python/pyproject.toml
          grep -xF "version: $version" deploy/regatta/Chart.yaml
          grep -xF "appVersion: $version" deploy/regatta/Chart.yaml
          grep -xF "## $version" CHANGELOG.md

  binary:
    needs: check
    strategy:
      matrix:
        # A binary needs at least the C library that it was built with, so these are old systems.
        include:
          - {runner: ubuntu-22.04, platform: linux-x86_64}
          - {runner: ubuntu-22.04-arm, platform: linux-aarch64}
          - {runner: macos-15, platform: macos-aarch64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --bin regatta
          target/release/regatta --version
          cp target/release/regatta .
          tar czf "regatta-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" regatta LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.platform }}
          path: regatta-*.tar.gz

  packages:
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build the Python package
        run: pipx run build --outdir dist sdk/python
      - name: Build the chart, which names the image
        run: |
          sed -i "s|^  repository: \"\"|  repository: $REGISTRY/regatta|" deploy/regatta/values.yaml
          helm package deploy/regatta --destination dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/*

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$REGISTRY/regatta:${GITHUB_REF_NAME#v}-$ARCHITECTURE
          docker build --tag "$image" .
          docker run --rm "$image" --version
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$image"

  # Nothing gets the release's own name until every part has been built.
  publish:
    needs: [binary, packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Publish the image and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$REGISTRY/regatta:${GITHUB_REF_NAME#v}
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm push "dist/regatta-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
      - name: Publish the files, with the changelog's section
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          awk -v heading="## ${GITHUB_REF_NAME#v}" '/^## / { wanted = $0 == heading; next } wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md dist/* SHA256SUMS
