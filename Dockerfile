# The agent, modprobe, wipefs, a shell with three file tools for `sh -c`, and their libraries. See docs/install.md.

# Both must have the same C library.
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1.95-slim-bookworm
# `prebuilt` takes the file spdk-agent from the build's context.
ARG BINARY=compiled
# An image of the stage `runtime`, to build without a network.
ARG RUNTIME_IMAGE=runtime

FROM ${BASE_IMAGE} AS assembly
COPY image/build-kmod.sh /build/
RUN /build/build-kmod.sh
COPY image/assemble.sh /build/
RUN /build/assemble.sh /runtime

FROM scratch AS runtime
COPY --from=assembly /runtime/ /

FROM ${RUST_IMAGE} AS compiled
RUN apt-get update && apt-get install --yes --no-install-recommends libudev-dev pkg-config
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package spdk-agent --features udev \
    && strip -o /spdk-agent target/release/spdk-agent \
    && rm -r target

FROM scratch AS prebuilt
COPY spdk-agent /spdk-agent

# Buildah 1.28 skips a stage that only the default of an ARG names, so these repeat it.
FROM ${BINARY:-compiled} AS binary

FROM ${RUNTIME_IMAGE:-runtime}
LABEL org.opencontainers.image.title=spdk-agent \
    org.opencontainers.image.description="The node agent for SPDK storage workers"
ENV PATH=/usr/bin
COPY image/python3 image/sudo /usr/bin/
COPY --from=binary /spdk-agent /usr/bin/
# Fails the build if the binary needs a library that is not here.
RUN ["/usr/bin/spdk-agent", "--version"]
# No ENTRYPOINT: under Docker, simplyblock's fixed command would become its arguments.
CMD ["spdk-agent", "run"]
