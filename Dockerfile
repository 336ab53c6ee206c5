FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p brownout && mkdir /state

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/brownout /usr/bin/brownout
COPY --from=build --chown=65532:65532 /state /var/lib/brownout
ENV BROWNOUT_STATE=/var/lib/brownout
USER 65532:65532
ENTRYPOINT ["/usr/bin/brownout"]
CMD ["--help"]
