# A stand-in for the official Postgres image: the distribution's server, with that image's variables and folder.
ARG BASE
FROM $BASE
RUN install -d -m 700 -o postgres -g postgres /var/lib/postgresql/data
USER postgres
STOPSIGNAL SIGINT
CMD set -e; cd /var/lib/postgresql/data; PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; \
    echo "$POSTGRES_PASSWORD" | initdb -D . -U "$POSTGRES_USER" --auth scram-sha-256 --pwfile /dev/stdin --no-sync; \
    echo "host all all all scram-sha-256" >>pg_hba.conf; \
    echo "create database $POSTGRES_USER" | postgres --single -D . postgres; \
    exec postgres -D . -h '*' -k ''
