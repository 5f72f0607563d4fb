# Both stages use one Debian release, so that the binary finds the C library that it was linked with.
FROM rust:1.95-bookworm AS build
WORKDIR /source
# Queries are checked against .sqlx/, so the build needs no database.
ENV SQLX_OFFLINE=true
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin regatta && install -s target/release/regatta /regatta

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 regatta \
    && useradd --uid 65532 --gid 65532 --no-log-init --create-home --shell /usr/sbin/nologin regatta
COPY --from=build /regatta /usr/local/bin/regatta
COPY LICENSE /usr/share/doc/regatta/LICENSE
# By number, since Kubernetes cannot check `runAsNonRoot` against a name.
USER 65532:65532
WORKDIR /home/regatta
ENV REGATTA_LISTEN=0.0.0.0:8999
EXPOSE 8999
ENTRYPOINT ["regatta"]
CMD ["serve"]
