# Needs Debian's gcc-x86-64-linux-gnu and gcc-aarch64-linux-gnu. The release runs on that Debian's glibc, or a later one.
version: 2
project_name: inlay

builds:
  - id: inlay
    binary: inlay
    main: ./cmd/inlay
    goos: [linux]
    goarch: [amd64, arm64]
    # NVIDIA's binding needs cgo.
    env:
      - CGO_ENABLED=1
      - CC={{ if eq .Arch "arm64" }}aarch64{{ else }}x86_64{{ end }}-linux-gnu-gcc
    flags: [-trimpath]
    # Without the last, the embedded API server reports v0.0.0. A test compares it with go.mod.
    ldflags: &ldflags
      - -s -w
      - -X github.com/inlay-scheduler/inlay/internal/version.stamped=v{{ .Version }}
      - -X k8s.io/component-base/version.gitVersion=v1.37.2
    mod_timestamp: "{{ .CommitTimestamp }}"

  - id: inlayctl
    binary: inlayctl
    main: ./cmd/inlayctl
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: *ldflags
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - id: inlay
    ids: [inlay]
    name_template: "inlay_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE, README.md, deploy/chart, deploy/*.yaml]
  - id: inlayctl
    ids: [inlayctl]
    name_template: "inlayctl_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE, README.md]

checksum:
  name_template: checksums.txt
