# lakehouse with a sample source, a catalog and S3, on one machine. docs/guides/deploy.md says how to start it.
name: lakehouse

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: lakehouse
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}

x-lakehouse: &lakehouse
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  lakehouse:
    <<: *lakehouse
    environment:
      <<: *s3-keys
      AWS_EC2_METADATA_DISABLED: "true"
      LAKEHOUSE_TOKEN: ${LAKEHOUSE_TOKEN:?set it in .env}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:8470:8470"]
    volumes:
      # The folder, since the guided onboarding and many editors rename a new file over the old one.
      - ./project:/etc/lakehouse
      - cache:/var/lib/lakehouse
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    stop_grace_period: 60s
    restart: unless-stopped

  postgres:
    image: postgres:17
    # With the limit, a lakehouse that stays down costs a reload instead of the database's disk.
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    volumes:
      - ./init.sql:/docker-entrypoint-initdb.d/init.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs init.sql answers on the Unix socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      retries: 60
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.48
    command:
      - server
      - -dir=/data
      # Only the S3 gateway asks for keys, so nothing else listens beyond the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -filer
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -s3.port.lance=0
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=200
      - -volume.preStopSeconds=0
    environment: *s3-keys
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60
    stop_grace_period: 30s
    restart: unless-stopped

  bucket:
    <<: *lakehouse
    entrypoint:
      - python3
      - -c
      - |
        import boto3
        s3 = boto3.client("s3", endpoint_url="http://s3:8333", region_name="us-east-1")
        if "lake" not in [each["Name"] for each in s3.list_buckets().get("Buckets", [])]:
            s3.create_bucket(Bucket="lake")
    environment: *s3-keys
    healthcheck: {disable: true}
    depends_on:
      s3: {condition: service_healthy}

volumes:
  cache:
  postgres:
  s3:
