# The last release, which the tests upgrade from and run side by side with this one.
RELEASED = b464b4b

.PHONY: released
released: bin/released/$(RELEASED)/sluicectl

bin/released/$(RELEASED)/sluicectl:
	@git cat-file -e $(RELEASED) 2>/dev/null || { echo "The tests build the release $(RELEASED) from git history: use a full clone (git fetch --unshallow)." >&2; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $(RELEASED) | tar -x -C "$$source" && \
		CGO_ENABLED=0 go build -C "$$source" -trimpath -ldflags '-s -w' -o "$(CURDIR)/$(@D)/" ./plugins/... ./cmd/sluice-agent ./cmd/sluicectl
