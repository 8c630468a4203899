FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/banditd /usr/local/bin/banditd
COPY --from=build --chown=nonroot:nonroot /data /data
ENV BANDITD_LISTEN=0.0.0.0:7400 BANDITD_DATA_DIR=/data
VOLUME /data
EXPOSE 7400
ENTRYPOINT ["banditd"]
CMD ["serve"]
