# The same contents as `make image`, on a base image: docker build --build-arg VERSION=v0.1.0 -t localhost/inlay:v0.1.0 .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
# NVIDIA's binding needs cgo.
RUN CGO_ENABLED=1 go build -trimpath -o /inlay \
    -ldflags "-s -w -X github.com/inlay-scheduler/inlay/internal/version.stamped=${VERSION}" ./cmd/inlay

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libc6 libgcc-s1 libstdc++6 libdrm2 libdrm-amdgpu1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /inlay /usr/bin/inlay
USER 65532:65532
ENTRYPOINT ["/usr/bin/inlay"]
