# The worker, with its native runtimes. From the top of a clone or of an installed package:
#
#   docker build --file gpu-worker/Dockerfile --build-arg VARIANT=cpu --tag tensorlane .
#
# Every step is in image/build.sh, which the tests run without Docker. CUDA comes with the runtimes, and the
# driver from the host, so no CUDA base image is needed.
ARG BASE=node:24.22.2-bookworm-slim@sha256:01d566e8d94d8c619591d78652babfccd3c6992a3dffa9ed5ab39e11cf6c70e9
# The CUDA builds are for x86-64 alone, whatever machine builds the image.
ARG PLATFORM=linux/amd64
# gpu or cpu
ARG VARIANT=gpu
# What to install besides TensorFlow
ARG EXTRA_RUNTIMES="tensorflow-text onnx tfjs"

FROM --platform=$PLATFORM $BASE AS app
COPY gpu-worker/image/build.sh /build.sh
RUN bash /build.sh tools
COPY . /source
RUN bash /build.sh app /source

# The two large runtimes are separate layers, so that an instance pulls them side by side.
FROM app AS tensorflow
ARG VARIANT
ARG EXTRA_RUNTIMES
RUN bash /build.sh runtimes tensorflow tensorflow-text tfjs

FROM app AS onnx
ARG VARIANT
ARG EXTRA_RUNTIMES
RUN bash /build.sh runtimes onnx

FROM --platform=$PLATFORM $BASE
COPY --from=tensorflow /opt/tensorlane/cache /opt/tensorlane/cache
COPY --from=onnx /opt/tensorlane/cache /opt/tensorlane/cache
COPY --from=app /opt/tensorlane/app /opt/tensorlane/app
COPY --from=app /opt/tensorlane/bin /opt/tensorlane/bin
RUN bash /opt/tensorlane/app/build.sh user
ENV PATH=/opt/tensorlane/bin:$PATH \
    NODE_ENV=production \
    TENSORLANE_CACHE_DIR=/opt/tensorlane/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
EXPOSE 8500 8501
ENTRYPOINT ["tensorlane-entrypoint"]
