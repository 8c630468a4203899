# Two nodes on one Valkey. For the keys: docker compose exec banditd banditd keys
services:
  banditd:
    build: ..
    deploy:
      replicas: 2
    environment:
      BANDITD_STORE: redis://valkey:6379
    ports:
      - 127.0.0.1:7400-7401:7400
    depends_on:
      valkey:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 15s

  valkey:
    image: valkey/valkey:9
    command: valkey-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    healthcheck:
      test: valkey-cli ping | grep PONG
      interval: 2s
    volumes:
      - valkey:/data
    restart: unless-stopped

volumes:
  valkey:
