# From the repository's root: docker build -f deploy/Dockerfile -t fleetwake:0.2.0 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# The name that this image is published under, which `join --agent` puts in its manifests.
ARG FLEETWAKE_RELEASE_IMAGE
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked -p fleetwake && cp target/release/fleetwake /usr/local/bin/
# The image holds the binary, the libraries that it links to, and the public certificate authorities.
RUN mkdir /image && cp --parents --dereference --target-directory=/image \
    /usr/local/bin/fleetwake /etc/ssl/certs/ca-certificates.crt $(ldd /usr/local/bin/fleetwake | grep -o '/[^ ]*')

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["fleetwake"]
CMD ["run", "all", "--http-addr=0.0.0.0:8080"]
