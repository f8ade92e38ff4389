# From source, in the repository's root:
#   docker build --file deploy/Dockerfile --tag sinter .
# From a folder that holds a ready Linux binary named sinter:
#   docker build --file deploy/Dockerfile --tag sinter --target prebuilt FOLDER

ARG BUILDER_IMAGE=rust:1.95.0-slim-bookworm
# Any base with glibc, libgcc and CA roots will do. This one has no shell.
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot@sha256:e792ab3d241a468a4fd7519ddbbebe66b49b5f365771716ea688ad40b6c6f1c2

FROM ${RUNTIME_IMAGE} AS runtime
LABEL org.opencontainers.image.title="Sinter" \
      org.opencontainers.image.description="Compacts lakehouse tables" \
      org.opencontainers.image.licenses="Apache-2.0"
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /home/nonroot
EXPOSE 7450 7451
ENTRYPOINT ["/usr/local/bin/sinter"]
CMD ["--help"]

# Above the compiler's stage, because the classic builder runs every stage before its target.
FROM runtime AS prebuilt
COPY sinter /usr/local/bin/sinter

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package sinter-cli \
    && mv target/release/sinter /sinter \
    && rm -rf target

FROM runtime
COPY --from=build /sinter /usr/local/bin/sinter
