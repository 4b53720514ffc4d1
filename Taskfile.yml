version: "3"

tasks:
  build:
    desc: Build bin/inlay and bin/inlayctl
    deps: [plugins]
    vars:
      # Without this the embedded API server reports v0.0.0, which kubectl cannot parse.
      KUBERNETES:
        sh: go list -m -f '{{"{{.Version}}"}}' k8s.io/kubernetes
    cmds:
      - go build -ldflags '-w -X k8s.io/component-base/version.gitVersion={{.KUBERNETES}}' -o bin/ ./cmd/...

  demo:
    desc: Run a simulated cluster under the example policy, until Ctrl-C
    deps: [build]
    cmds:
      - bin/inlayctl plugin build examples/runtimes -o bin/policy.wasm
      - bin/inlayctl sim --plugin bin/policy.wasm

  image:
    desc: Build bin/inlay-image.tar, named IMAGE, without Docker
    deps: [build]
    vars:
      VERSION:
        sh: "sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml"
    cmds:
      - go run ./deploy/internal/image -tag {{.IMAGE | default (print "localhost/inlay:" .VERSION) | shellQuote}}

  test:
    desc: Run the tests
    deps: [build]
    env:
      INLAY_BIN: "{{.ROOT_DIR}}/bin"
    cmds:
      - go test -vet=off -timeout 30m ./... # "lint" runs all of vet, and its subset here would take minutes more.
      - CGO_ENABLED=0 go test -vet=off ./hal/nvidia

  test-rust:
    desc: Lint and test the Rust SDK, templates and example, which needs cargo and the target wasm32-unknown-unknown
    cmds:
      - cargo fmt --check
      - cargo clippy --locked --all-targets -- -D warnings
      - cargo clippy --locked --target wasm32-unknown-unknown -- -D warnings
      - cargo test --locked

  test-node:
    desc: Run the agent and the chart on a real kubelet, which needs root and the programs of .ci/node-tools
    deps: [image]
    env:
      INLAY_BIN: "{{.ROOT_DIR}}/bin"
      INLAY_TEST_NODE: "1"
    cmds:
      - go test -vet=off -count 1 -v -timeout 30m ./test/node

  test-deploy:
    desc: Test fail-over, a take-over and the release, which needs the programs of .ci/node-tools
    deps: [build]
    env:
      INLAY_BIN: "{{.ROOT_DIR}}/bin"
      INLAY_TEST_DEPLOY: "1"
    cmds:
      - go test -vet=off -count 1 -v -timeout 20m ./test/deploy

  build-controllers:
    desc: Build the controllers of JobSet, LeaderWorkerSet and Kueue from their Go modules
    cmds:
      - test/controllers/build .task/controllers

  test-controllers:
    desc: Test groups with the real controllers of JobSet, LeaderWorkerSet and Kueue
    deps: [build, build-controllers]
    env:
      INLAY_BIN: "{{.ROOT_DIR}}/bin"
      INLAY_CONTROLLERS: "{{.ROOT_DIR}}/.task/controllers"
    cmds:
      - go test -vet=off -count 1 -v -run TestOtherProjectsControllers ./test

  build-race:
    desc: Compile ahead for test-race
    cmds:
      - go build -race ./hal/... ./host/...

  test-browser:
    desc: Check the dashboard's types and look at it and the reports in a browser, which needs tsc and Chromium
    deps: [build]
    env:
      INLAY_BIN: "{{.ROOT_DIR}}/bin"
      INLAY_TEST_BROWSER: "1"
    cmds:
      - tsc --noEmit --allowJs --strict --skipLibCheck --target es2022 --module es2022 internal/cli/dashboard/static/*.js
      - go test -vet=off -count 1 -v ./test/browser

  test-sim:
    desc: Drive the scheduler through random clusters in virtual time for a minute, and check its invariants
    cmds:
      - go test -vet=off -count 1 -v -run 'TestSimulation$' ./host/scheduler -sim.seed 2 -sim.for 1m

  test-race:
    desc: Run the concurrent packages' tests under the race detector, which needs a C compiler
    deps: [plugins]
    cmds:
      - go test -race -short -vet=off -timeout 30m ./hal/... ./host/... ./internal/sim/memapi ./internal/cli/dashboard

  bench:
    desc: Time Inlay against kube-scheduler on 5,000 simulated nodes
    deps: [build]
    cmds:
      - bin/inlayctl bench --profile scale-5k --against kube-scheduler,bind-only

  plugins:
    desc: Rebuild the built-in modules whose source has changed
    cmds:
      - go run ./internal/wasm/builtin/gen {{.FORCE}} ./plugins-wasm/device internal/wasm/builtin/device.wasm.gz
      - go run ./internal/wasm/builtin/gen {{.FORCE}} ./plugins-wasm/quota internal/wasm/builtin/quota.wasm.gz
      - go run ./internal/wasm/builtin/gen {{.FORCE}} ./plugins-wasm/qos internal/wasm/builtin/qos.wasm.gz
      - go run ./internal/wasm/builtin/gen {{.FORCE}} ./plugins-wasm/queue internal/wasm/builtin/queue.wasm.gz

  generate:
    desc: Regenerate the ABI's Go and Rust code and the reference tables, and rebuild the built-in modules
    cmds:
      - >-
        go run -C tools ./protogen ../plugins-wasm/abi/inlay.proto
        paths=source_relative,features=marshal+unmarshal+unmarshal_unsafe+size+clone go tool protoc-gen-go-lite
      - go run -C tools ./protogen ../plugins-wasm/abi/inlay.proto ../sdk/rust/src/abi.rs go run ./rustgen
      - go run -C tools ./protogen ../plugins-wasm/abi/inlay.proto ../../docs/reference/abi-messages.md go run ./protodoc
      - task: plugins
        vars: {FORCE: -force}
      # This comes after the modules, which it embeds, so that "build" finds every package compiled.
      # It links both programs: Go's package plugin, which one has, would have the other's NVML symbols bound at the start.
      - go run {{if eq OS "linux"}}-ldflags=-extldflags=-Wl,-z,lazy{{end}} ./docs/internal/generate

  generate-bpf:
    desc: Recompile the agent's eBPF program, which needs clang and llvm-strip
    cmds:
      - >-
        go tool -modfile tools/go.mod bpf2go -go-package runq -no-global-types -output-dir host/agent/internal/runq
        runq host/agent/internal/runq/runq.c -- -Wall -Werror

  manifests:
    desc: Copy the CRDs and policies into the chart and render deploy/inlay.yaml, which needs Helm
    cmds:
      - go run ./deploy/internal/render

  check-generated:
    desc: Fail if go.mod, generated code, a reference table, a manifest or a built-in module differs from what is committed
    deps: [generate, manifests]
    cmds:
      - git status --short deploy/inlay.yaml deploy/chart/definitions deploy/chart/policies
      - test -z "$(git status --short deploy/inlay.yaml deploy/chart/definitions deploy/chart/policies)"
      - go mod tidy -diff
      - git diff --exit-code --stat HEAD -- plugins-wasm/abi/inlay.pb.go plugins-wasm/sdk/rust/src/abi.rs internal/wasm/builtin/*.gz
      - git diff --exit-code --stat HEAD -- docs/reference/abi-messages.md docs/reference/chart-values.md docs/reference/commands.md

  lint:
    desc: Run go vet and golangci-lint, which must be installed
    env:
      # The cache holds absolute paths, so one that another checkout has filled reports that checkout's files.
      GOLANGCI_LINT_CACHE: "{{.ROOT_DIR}}/.task/golangci-lint"
    cmds:
      - go vet ./...
      - go vet -C tools ./...
      - GOOS=wasip1 GOARCH=wasm go vet ./plugins-wasm/sdk/go # Only this has code for Wasm alone.
      - golangci-lint run ./...
      - GOOS=wasip1 GOARCH=wasm golangci-lint run ./plugins-wasm/sdk/go
      - cd tools && golangci-lint run ./...

  fuzz:
    desc: Fuzz each parser for FUZZTIME
    vars:
      FUZZTIME: '{{.FUZZTIME | default "20s"}}'
    cmds:
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzInstrument ./internal/wasm/sandbox/meter
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzQuotaDecoder ./plugins-wasm/sdk/go
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzNodeDecoder ./plugins-wasm/sdk/go
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzAgainstTheLibrary ./plugins-wasm/abi/internal/wire
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzAnnotations ./internal/apis/hami
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzDeclarations ./internal/apis/podgroup
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzSysfs ./hal
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzReviews ./host/manager/internal/workloadhook
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzLabels ./internal/apis/cardlabels
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzUnits ./host/agent/internal/grant
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzVDCU ./host/agent/internal/containerspec
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzParse ./internal/wasm/pluginfile
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzJSONStrings ./internal/configfile
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzManifest ./internal/apis/explanation
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzRows ./internal/apis/usagerecord
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzState ./plugins-wasm/qos
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzState ./plugins-wasm/queue
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzQueueDecoder ./plugins-wasm/sdk/go
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzCheck ./internal/apis/crane
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzFiles ./bench/internal/workload
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzTimeline ./bench/internal/workload
      - go test -run '^$' -fuzztime {{.FUZZTIME}} -fuzz FuzzSnapshot ./bench/internal/snapshot

  clean:
    desc: Remove the binaries
    cmds:
      - rm -rf bin target
