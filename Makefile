# The recipes are in Taskfile.yml. Go builds the task runner, so nothing else need be installed.
.PHONY: build demo test bench plugins generate generate-bpf check-generated lint test-rust test-sim test-node test-deploy build-controllers test-controllers test-browser image manifests build-race test-race fuzz clean

build demo test bench plugins generate generate-bpf check-generated lint test-rust test-sim test-node test-deploy build-controllers test-controllers test-browser image manifests build-race test-race fuzz clean:
	@go tool -modfile=tools/go.mod task $@
