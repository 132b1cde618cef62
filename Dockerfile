# docker build -t baleen .                              for NVIDIA's GPUs and the CPU
# docker build -t baleen --build-arg BALEEN_CUDA=OFF .  for the CPU alone
FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
ARG BALEEN_CUDA=ON
WORKDIR /src
COPY . .
ARG BALEEN_CUDA_TARGETS="80;90;100;120"
RUN BALEEN_CUDA=$BALEEN_CUDA ./run --version
RUN build/env/bin/cmake --install build --strip --prefix /opt/baleen
RUN if [ "$BALEEN_CUDA" = ON ]; then scripts/install_nccl.sh /opt/baleen; fi

FROM debian:bookworm-slim
# UCX finds RDMA cards through the last two.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tini ibverbs-providers librdmacm1
COPY --from=build /opt/baleen /opt/baleen
ENV PATH=/opt/baleen/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
ENTRYPOINT ["tini", "-s", "--", "baleen"]
CMD ["serve", "--host", "0.0.0.0"]
