# Publishes a tag's release. It needs the repository's variable IMAGE_REPOSITORY, which is the agent's image
# without its tag, and the secrets REGISTRY_USER and REGISTRY_PASSWORD, which may push it and its -switch.
name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    container:
      image: golang:1.26-bookworm
      options: --privileged # the tests make namespaces
    env:
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Get the tools
        run: |
          : "${REPOSITORY:?set the variable IMAGE_REPOSITORY}"
          git config --global --add safe.directory "$PWD"
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends bzip2 gh skopeo
      - uses: mamba-org/setup-micromamba@v2
      - name: Build and test
        run: make test test-dist
      - name: Push the images
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          skopeo login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<<"$REGISTRY_PASSWORD"
          tag=${GITHUB_REF_NAME#v}
          for kind in "" -switch; do
            skopeo copy --all --preserve-digests "oci-archive:dist/sluice$kind-image_$tag.tar" "docker://$REPOSITORY$kind:$tag"
          done
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          early=false
          [[ $GITHUB_REF_NAME != *-* ]] || early=true
          awk '/^## / { section++ } section == 1' CHANGELOG.md |
            gh release create "$GITHUB_REF_NAME" --prerelease=$early --notes-file - dist/*
