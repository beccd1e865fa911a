# Builds an image of Tidemill. Run this from the root of the checkout:
#   docker build --file deploy/Dockerfile --tag tidemill .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# scripts/dist installs the compilers and headers that it lacks.
RUN scripts/dist \
    && mkdir /dist \
    && tar --extract --file target/dist/tidemill-*.tar.gz --strip-components 1 --directory /dist

# The same release of Debian as above, since the binary loads the system's glibc, libstdc++ and OpenSSL.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 tidemill \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/tidemill --no-create-home --no-log-init tidemill \
    && install --directory --owner 10001 --group 10001 /var/lib/tidemill
COPY --from=build /dist/tidemill /usr/local/bin/
COPY --from=build /dist/LICENSE /dist/THIRD-PARTY-NOTICES /usr/share/doc/tidemill/

# Tidemill writes only to /var/lib/tidemill and /tmp, so the rest can be read-only.
ENV TIDEMILL_DATA_DIR=/var/lib/tidemill/jobs
ENV XDG_CACHE_HOME=/var/lib/tidemill/cache
VOLUME /var/lib/tidemill
# Commands look for pipeline.toml here.
WORKDIR /etc/tidemill
# Kubernetes can tell that a user is not root only from its number.
USER 10001:10001
ENTRYPOINT ["tidemill"]
CMD ["run"]
