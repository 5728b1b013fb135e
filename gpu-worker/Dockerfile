# The worker, with its native runtimes. From the top of a clone or of an installed package:
#
#   docker build --file gpu-worker/Dockerfile --build-arg VARIANT=cpu --tag tensorlane .
#
# Every step is in a script of image/, which the tests run without Docker. CUDA comes with the runtimes, and the
# driver from the host, so no CUDA base image is needed.
ARG BASE=node:24.22.2-bookworm-slim@sha256:01d566e8d94d8c619591d78652babfccd3c6992a3dffa9ed5ab39e11cf6c70e9
# The CUDA builds are for x86-64 alone, whatever machine builds the image.
ARG PLATFORM=linux/amd64
# gpu or cpu. A fleet runs slim, which holds only the small runtimes: its workers fetch the others from the bucket.
ARG VARIANT=gpu
# What to install besides TensorFlow
ARG EXTRA_RUNTIMES="tensorflow-text onnx tfjs"

FROM --platform=$PLATFORM $BASE AS app
COPY . /source
RUN bash /source/gpu-worker/image/build.sh bundle /source
RUN bash /source/gpu-worker/image/build.sh app /source

# Docker caches a COPY by its content. These two files hold only the pins and the code that fetches them, so no
# other change runs the stages below again.
FROM --platform=$PLATFORM $BASE AS installer
COPY gpu-worker/image/runtimes.sh /installer/runtimes.sh
RUN bash /installer/runtimes.sh tools
COPY --from=app /source/dist/image-installer.mjs /installer/image-installer.mjs

FROM installer AS tensorflow
ARG VARIANT
ARG EXTRA_RUNTIMES
RUN bash /installer/runtimes.sh tensorflow /layers

FROM installer AS onnx
ARG VARIANT
ARG EXTRA_RUNTIMES
RUN bash /installer/runtimes.sh onnx /layers

FROM --platform=$PLATFORM $BASE
# An instance downloads the later layers while it unpacks the earlier ones.
COPY --from=tensorflow /layers/tensorflow /
COPY --from=tensorflow /layers/cudnn /
COPY --from=tensorflow /layers/cublas /
COPY --from=onnx /layers/onnx /
COPY --from=app /opt/tensorlane/app /opt/tensorlane/app
COPY --from=app /opt/tensorlane/bin /opt/tensorlane/bin
RUN bash /opt/tensorlane/app/build.sh user
ENV PATH=/opt/tensorlane/bin:$PATH \
    NODE_ENV=production \
    TENSORLANE_CACHE_DIR=/opt/tensorlane/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
ARG VARIANT
ARG EXTRA_RUNTIMES
RUN bash /opt/tensorlane/app/build.sh check
EXPOSE 8500 8501
ENTRYPOINT ["tensorlane-entrypoint"]
