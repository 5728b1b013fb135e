# Serves a repository of models in S3 from this machine, with no stack on AWS:
#
#   MODEL_REPOSITORY=s3://my-bucket/models docker compose up        # on the CPU
#   MODEL_REPOSITORY=s3://my-bucket/models docker compose up gpu    # needs the NVIDIA Container Toolkit
#
# docs/formats.md lists the settings.
name: tensorlane

x-worker: &worker
  command:
    [serve, "${MODEL_REPOSITORY:?Set it to the folder that holds your models, as in s3://my-bucket/models}"]
  # The worker asks callers for no credentials, so only this machine reaches it unless LISTEN_ADDRESS says otherwise.
  ports:
    - ${LISTEN_ADDRESS:-127.0.0.1}:${REST_PORT:-8501}:8501
    - ${LISTEN_ADDRESS:-127.0.0.1}:${GRPC_PORT:-8500}:8500
  # Each comes from your shell or from .env, and stays unset if neither has it.
  environment: &environment
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT_URL:
  healthcheck:
    test: [CMD, tensorlane-ready]
    interval: 10s
    start_period: 10m
  init: true
  restart: unless-stopped
  # Longer than the 90 s in which the worker finishes the requests that it has.
  stop_grace_period: 100s

services:
  cpu:
    <<: *worker
    build:
      context: .
      dockerfile: gpu-worker/Dockerfile
      args:
        VARIANT: cpu

  gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: gpu-worker/Dockerfile
      args:
        VARIANT: gpu
    environment:
      <<: *environment
      TENSORLANE_REQUIRE_GPU: "1"
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
