# This file runs Postgres, a coordinator and an agent on one machine. docs/containers.md says what goes into `.env`.
services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: cfleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data

  cfleetd:
    image: ${CFLEET_IMAGE:-cfleet}
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    # cfleetd keeps large uploads in /tmp, so that they do not fill its memory.
    volumes: [/tmp]
    cap_drop: [ALL]
    depends_on: [postgres]
    ports:
      - ${CFLEET_ADDRESS:-127.0.0.1:7400}:7400
    environment:
      CFLEETD_ADVERTISE_URL: http://cfleetd:7400
      CFLEETD_DATABASE__URL: postgres://cfleet:${POSTGRES_PASSWORD}@postgres/cfleet
      CFLEETD_SECRET_KEY: ${SECRET_KEY:?set it in .env}
      CFLEETD_OWNER__EMAIL: ${OWNER_EMAIL:-owner@localhost}
      CFLEETD_OWNER__PASSWORD: ${OWNER_PASSWORD:?set it in .env}
      CFLEETD_DISCOVERY__ENABLED: "true"
      CFLEETD_DISCOVERY__JOIN_TOKEN: ${JOIN_TOKEN:?set it in .env}
      CFLEETD_COPY__ENABLED: "true"
      CFLEETD_COPY__NODE_NAME: compose
      CFLEETD_COPY__CLIENT_ID: ${COPY_CLIENT_ID:-}
      CFLEETD_COPY__CLIENT_SECRET: ${COPY_CLIENT_SECRET:-}
      CFLEETD_COPY__REDIRECT_URI: ${COPY_REDIRECT_URI:-}

  agent:
    image: ${CFLEET_IMAGE:-cfleet}
    command: [cfleet-agent, serve]
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    # Running as root gives the agent no more power, since access to Docker's socket is as good as root.
    user: "0"
    environment:
      CFLEET_AGENT_MAIN_URL: http://cfleetd:7400
      CFLEET_AGENT_ADVERTISE_URL: http://agent:7401
      CFLEET_AGENT_NODE_NAME: compose
      CFLEET_AGENT_JWT_SECRET: ${JOIN_TOKEN}
      CFLEET_AGENT_ALLOWED_IMAGE_PREFIX: ${ALLOWED_IMAGE_PREFIX:-}
      CFLEET_AGENT_DATA_ROOT: ${DATA_ROOT:-/var/lib/cfleet-agent}
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      # Docker mounts work folders by the machine's paths, so the path must be the same inside and outside.
      - ${DATA_ROOT:-/var/lib/cfleet-agent}:${DATA_ROOT:-/var/lib/cfleet-agent}

volumes:
  postgres: {}
