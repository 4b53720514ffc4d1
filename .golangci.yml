version: "2"

run:
  timeout: 45m

formatters:
  enable: [gofmt]

linters:
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, unconvert, unparam, usetesting]
  settings:
    misspell:
      ignore-rules: [sprad]
    staticcheck:
      checks: [all, -ST1003, -QF1008]
      dot-import-whitelist: [github.com/inlay-scheduler/inlay/internal/testing/testkit]
    # The layers of docs/architecture.md.
    depguard:
      rules:
        abi:
          files: ["**/plugins-wasm/abi/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/aperturerobotics/protobuf-go-lite]
        sdk:
          files: ["**/plugins-wasm/sdk/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/inlay-scheduler/inlay/plugins-wasm/abi]
        plugins:
          files: ["**/plugins-wasm/device/**", "**/plugins-wasm/quota/**", "**/plugins-wasm/qos/**", "**/plugins-wasm/queue/**", "**/plugins-wasm/templates/**", "**/examples/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go]
        hal:
          files: ["**/hal/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/inlay-scheduler/inlay/hal, github.com/ebitengine/purego, github.com/NVIDIA/go-nvml]
        sandbox:
          files: ["**/internal/wasm/sandbox/**"]
          deny:
            - {pkg: k8s.io, desc: the sandbox knows no Kubernetes}
        audit:
          files: ["**/internal/sim/audit/**", "!$test"]
          deny:
            - {pkg: github.com/inlay-scheduler, desc: the audit shares no code with what it checks}
        shared:
          files: ["${base-path}/internal/**"]
          deny:
            - {pkg: github.com/inlay-scheduler/inlay/host, desc: shared code knows no daemon}
            - {pkg: github.com/inlay-scheduler/inlay/bench, desc: shared code knows no benchmark}
        upstream:
          files: ["**/host/scheduler/internal/**", "!**/host/scheduler/internal/framework/**", "!$test"]
          deny:
            - {pkg: k8s.io/kubernetes/pkg/scheduler, desc: only the package framework touches kube-scheduler's internals}
            - {pkg: k8s.io/kube-scheduler/framework, desc: only the package framework touches kube-scheduler's internals}
        parts:
          files: ["**/host/scheduler/internal/**", "!**/host/scheduler/internal/core/**", "!$test"]
          deny:
            - {pkg: github.com/inlay-scheduler/inlay/host/scheduler/internal/core, desc: "the core uses the parts, and no part the core"}
            - {pkg: github.com/inlay-scheduler/inlay/host/scheduler/internal/txn, desc: only the core begins a transaction}
        daemons:
          files: ["${base-path}/host/**", "**/cmd/inlay/**"]
          deny:
            - {pkg: github.com/inlay-scheduler/inlay/bench, desc: what runs in a cluster links no control plane}
            - {pkg: github.com/inlay-scheduler/inlay/plugins-wasm/sdk, desc: policy runs in Wasm only}
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: exports_wasip1\.go # The host calls these, which the linter cannot see.
        linters: [unused]
