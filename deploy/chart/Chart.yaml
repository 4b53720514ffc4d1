apiVersion: v2
name: inlay
description: A scheduler for shared GPU clusters, with its policies in sandboxed WebAssembly
type: application
version: 0.1.0
appVersion: v0.1.0
# The webhooks' match conditions and the agent's admission policy are stable from this release.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, hami, koordinator, crane]
annotations:
  artifacthub.io/license: Apache-2.0
