# This image contains all three programs. Its build context is a folder with them in it, which `make image` prepares.
# The base image's glibc must be no older than that of the machine that built them.
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN test -e /etc/ssl/certs/ca-certificates.crt || \
    (apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*)
COPY cfleetd cfleet-agent cfleet /usr/local/bin/
ENV CFLEETD_LISTEN=0.0.0.0:7400 CFLEET_AGENT_LISTEN=0.0.0.0:7401
USER 10001:10001
EXPOSE 7400 7401
CMD ["cfleetd", "serve"]
